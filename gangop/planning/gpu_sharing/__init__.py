"""Whole GPUs that are held for fractional pods. No set owns them, so they are planned apart."""
