"""Enclosures of all runs of a closed loop from a box, at every instant. A loop's proof rests on them."""
