"""The error theorem of LiNNA's poster, with norms that make it true. It covers the sampled inputs only.

Vectors have the 1-norm, and matrices the norm that it induces: the largest sum of a column's magnitudes.
Let a layer read z through W, with basis B, replaced units I and coefficients α. If the kept units that it
reads are off by e, its argument is off by

    (W_B + W_I α) e + W_I (α z_B - z_I),

whose norm is at most (‖W‖ + η) ‖e‖ + ‖W‖ ε, for η ≥ ‖W_I α‖ and ε ≥ ‖α z_B - z_I‖. So ε must bound the sum
over a layer's replaced neurons, and not each alone. The activation multiplies that by at most λ, which gives
‖e'‖ ≤ a ‖e‖ + b. For a layer with several terms, ‖W‖ and η are sums over the terms.
"""

from dataclasses import dataclass, replace

import numpy as np

from preshrunk.abstraction import maps
from preshrunk.abstraction.abstractor import Abstraction
from preshrunk.model.arrays import Floats, sum_error
from preshrunk.model.linear import LinearMap

SCOPE = "on the sampled inputs only; no guarantee for any other input"


@dataclass(frozen=True, kw_only=True)
class LayerError:
    """1-norms, each the largest over the sampled inputs."""

    neurons: int
    """The size of the small network's layer."""
    epsilon: float
    """What replacing this layer's removed neurons misses."""
    observed: float
    """How far the kept neurons are from the original's."""
    bound: float
    """The theorem's bound on `observed`."""


@dataclass(frozen=True, kw_only=True)
class SampledErrorBound:
    """Holds on the sampled inputs only. The last of `layers` is the outputs, before any Softmax."""

    samples: int
    a: float
    b: float
    epsilon: float
    eta: float
    lipschitz: float
    weight_norm: float
    layers: tuple[LayerError, ...]
    scope: str = SCOPE


def sampled_error_bound(abstraction: Abstraction) -> SampledErrorBound | None:
    """The theorem on the inputs that were fitted. None without inputs, or if the kept units were changed."""
    subject = abstraction.abstractor.subject
    if abstraction.abstractor.plan.refit or not len(subject.inputs):
        return None
    layers = subject.network.layers
    lipschitz = max(layer.activation.steepness for layer in layers)
    if lipschitz == np.inf:  # a square has no Lipschitz constant
        return None
    true, small = subject.network.values(subject.inputs), abstraction.network.values(subject.inputs)
    kept, misses, removed = list(true), np.zeros(len(true)), {}
    for block, replacement in zip(subject.blocks, abstraction.replacements, strict=True):
        for value in np.add(block.layers, 1):
            kept[value] = true[value][:, maps.entries(replacement.kept, block.units, true[value].shape[1])]
        misses[block.value] = _largest_norm(replacement.restore(kept[block.value]) - true[block.value])
        removed[block.value] = replacement.coefficients.copy()
        removed[block.value][replacement.kept] = 0
    # Rounding shows in the observed errors even where the replacement is exact.
    rounding = max(sum_error(value.shape[1]) * _largest_norm(value) for value in true)
    epsilon = float(misses.max()) + rounding
    eta = max(
        sum(_norm(maps.mix_inputs(t.map, removed[t.source])) for t in layer.terms if t.source in removed)
        for layer in layers
    )
    weight_norm = max(sum(_norm(term.map) for term in layer.terms) for layer in layers)
    a, b = lipschitz * (weight_norm + eta), lipschitz * weight_norm * epsilon
    # A first layer is exact but for rounding. k layers on, this is b (1 - a^k) / (1 - a), or b k if a = 1.
    bounds = [0.0]
    for layer in layers:
        earlier = [bounds[term.source] for term in layer.terms if term.source > 0]
        bounds.append(a * max(earlier) + b if earlier else lipschitz * weight_norm * rounding)
    return SampledErrorBound(
        samples=len(subject.inputs),
        a=a,
        b=b,
        epsilon=epsilon,
        eta=float(eta),
        lipschitz=lipschitz,
        weight_norm=weight_norm,
        layers=tuple(
            LayerError(
                neurons=small[value].shape[1],
                epsilon=float(misses[value]),
                observed=_largest_norm(small[value] - kept[value]),
                bound=bounds[value],
            )
            for value in range(1, len(true))
        ),
    )


def _largest_norm(rows: Floats) -> float:
    return float(np.abs(rows).sum(axis=1).max())


def _norm(linear: LinearMap) -> float:
    magnitudes = replace(linear, weight=np.abs(linear.weight))
    return float(maps.pull_back(magnitudes, np.ones((1, linear.outputs))).max())
