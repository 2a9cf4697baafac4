"""Experiments with `halrp`: data, task streams, sweeps, the trial store, tracking and result tables."""
