"""Timings. They print ratios from one run, and no test depends on them."""
