"""Bound tightening: narrowing the bounds of hidden neurons, which the relaxations are built on."""
