"""From published files to tasks: sources are decoded once, benchmarks cut them into tasks, streams pick the rows."""
