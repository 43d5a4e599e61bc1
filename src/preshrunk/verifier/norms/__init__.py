"""Bounds and an attack for regions that are balls in the L1 or the L2 norm."""
