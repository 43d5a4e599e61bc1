"""Moved to `regions`."""

from preshrunk.analysis.regions import ValidRange

__all__ = ["ValidRange"]
