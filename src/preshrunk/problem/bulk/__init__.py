"""Reduce a large network with attention or curves to a small one, which the verifier and the checker take.

A zonotope goes through the layers in bulk, in NumPy. It pays for its own rounding, among values below 1e40.
"""
