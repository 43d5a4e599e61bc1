"""Geometric path enumeration: split at each ReLU in turn, until the network is affine on each part."""
