"""Grids of shrinking and verifying, on local cores or on a cluster."""
