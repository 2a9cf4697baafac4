"""The one training loop, with its optimisers and what it needs of the hardware."""
