"""The commands of `halrp`. They import what they need when they run, so that `--help` answers at once."""
