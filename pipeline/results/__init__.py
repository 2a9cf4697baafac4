"""From the store's records to tables and summaries. Nothing here needs torch or a model."""
