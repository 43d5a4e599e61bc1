"""A float32 runtime that rounds in any of the permitted ways, and an exact test of a network's radii."""

from dataclasses import replace

import numpy as np

SMALLEST_NORMAL = np.float32(2.0**-126)


class Runtime:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.flushes, self.fuses, self.is_chain = self.rng.random(3) < 0.5

    def round(self, value):
        value = np.float32(value)
        return 0.0 if self.flushes and abs(value) < SMALLEST_NORMAL else float(value)

    def dot(self, left, right, addend=0.0):
        """In a random order or tree. A fused product stays unrounded, and float64 holds it exactly."""
        terms = [self.round(a) * self.round(b) for a, b in zip(left, right, strict=True)]
        terms = [term if self.fuses else self.round(term) for term in terms] + [self.round(addend)]
        terms = self.rng.permutation(terms).tolist()
        while len(terms) > 1:
            place = len(terms) if self.is_chain else self.rng.integers(len(terms))
            terms.insert(place, self.round(terms.pop() + terms.pop()))
        return self.round(terms[0])

    def gemm(self, weight, vector, bias):
        return np.array([self.dot(row, vector, addend) for row, addend in zip(weight, bias, strict=True)])


def enclosure(network, inputs):
    """Bounds on the logits over all weights within the radii, by intervals, for [batch, size] inputs."""
    mids, radii = [np.asarray(inputs, np.float64)], [np.zeros(np.shape(inputs))]
    for layer in network.layers:
        centre = layer.affine(mids)
        radius = np.zeros(centre.shape) + (0 if layer.bias_radius is None else layer.bias_radius)
        for term in layer.terms:
            mid, spread = mids[term.source], radii[term.source]
            radius = radius + replace(term.map, weight=np.abs(term.map.weight)).apply(spread)
            if term.map.radius is not None:
                radius = radius + replace(term.map, weight=term.map.radius).apply(np.abs(mid) + spread)
        low, high = centre - radius, centre + radius
        ends = np.array([layer.activation.apply(z) for z in (low, high, np.clip(0, low, high))])
        mids.append((ends.max(axis=0) + ends.min(axis=0)) / 2)
        radii.append((ends.max(axis=0) - ends.min(axis=0)) / 2)
    return mids[-1] - radii[-1], mids[-1] + radii[-1]


def encloses(network, inputs, outputs):
    low, high = enclosure(network, inputs)
    float64_rounding = 1e-14 * np.abs(outputs)
    return bool(((low - float64_rounding <= outputs) & (outputs <= high + float64_rounding)).all())
