"""What runs on a worker: one trial, step by step. It needs neither Ray nor MLflow."""
