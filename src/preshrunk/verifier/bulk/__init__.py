"""The first try at a large network with attention or curves: reduce it to a small one, and verify that."""
