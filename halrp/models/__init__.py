"""Bodies, one module each. `build(shape)` gives a module from images of that shape to features."""
