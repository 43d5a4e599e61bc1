"""Neuron splitting, for networks with many inputs. Gradient ascent on α and β suggests the multipliers."""
