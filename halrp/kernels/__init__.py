"""Faster CPU forms of ordinary layers. Each gives the plain layer's values up to rounding."""
