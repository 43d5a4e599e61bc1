"""Splitting neurons, with gradient ascent to suggest the multipliers."""
