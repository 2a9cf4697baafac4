"""The DVC stages, each a few lines over `pipeline`."""
