"""HALRP itself: perturbations of a frozen base, and how their ranks and directions are chosen."""
