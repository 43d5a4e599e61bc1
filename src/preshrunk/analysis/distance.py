"""Moved to `comparison`."""

from preshrunk.analysis.comparison import Distance

__all__ = ["Distance"]
