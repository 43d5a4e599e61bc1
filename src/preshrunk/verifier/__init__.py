"""Proves a property or finds a counterexample, by branch and bound. docs/architecture.md has the method."""
