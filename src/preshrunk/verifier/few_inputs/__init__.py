"""Splitting inputs, with a simplex to suggest the multipliers."""
