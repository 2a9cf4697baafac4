"""Digests of content and of code, which name trials, tensors and prepared data."""
