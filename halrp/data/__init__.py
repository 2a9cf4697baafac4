"""Examples and their augmentation, and the way there from a user's tensors, arrays and image files."""
