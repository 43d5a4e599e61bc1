"""Moved to `regions`."""

from preshrunk.analysis.regions import spread_over

__all__ = ["spread_over"]
