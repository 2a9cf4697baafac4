"""Saved models and exported tasks."""
