"""Moved to `comparison`."""

from preshrunk.analysis.comparison import RegionDistance, distance_from, seconds_for_distance

__all__ = ["RegionDistance", "distance_from", "seconds_for_distance"]
