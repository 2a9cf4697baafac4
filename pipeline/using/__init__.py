"""Use a trained model: choose it, classify image files, export a task, learn one more."""
