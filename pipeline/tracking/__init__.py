"""All of MLflow: a mirror of the store, and the server that shows it."""
