"""How two networks differ: in their outputs, and in their decisions."""

from preshrunk.analysis.comparison.distance import Distance
from preshrunk.analysis.comparison.reported import RegionDistance, distance_from, seconds_for_distance

__all__ = ["Distance", "RegionDistance", "distance_from", "seconds_for_distance"]
