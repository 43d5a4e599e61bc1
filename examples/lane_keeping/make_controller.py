"""Writes controller.onnx: 64 random ReLUs, with a last layer that is fitted to a steering law."""

from pathlib import Path

import numpy as np

import preshrunk

NEURONS = 64
LARGEST_STATE = np.array([2.0, 0.6])

random = np.random.default_rng(0)
weights, biases = random.normal(size=(NEURONS, 2)) / LARGEST_STATE, random.uniform(-1, 1, NEURONS)

states = random.uniform(-LARGEST_STATE, LARGEST_STATE, (20_000, 2))
offset, heading = states.T
steering = 1.3 * (-np.arctan(0.15 * offset) - heading)

features = np.column_stack([np.maximum(states @ weights.T + biases, 0), np.ones(len(states))])
fit = np.linalg.solve(features.T @ features + 1e-2 * np.eye(NEURONS + 1), features.T @ steering)
controller = preshrunk.Network.dense([weights, fit[None, :-1]], [biases, fit[-1:]])
preshrunk.save_network(controller, Path(__file__).with_name("controller.onnx"))
