"""Shrink a neural network, and prove that the small one meets its safety properties."""

__version__ = "0.1.0"
