"""File layouts: those of the published data sets, and those that users bring."""
