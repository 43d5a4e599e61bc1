"""Projected gradient descent (Madry et al., 2018) on a cone, from several points at once."""

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.margins import margins_of
from preshrunk.model.query import Constraint, Formula, Or, disjuncts
from preshrunk.problem.bulk.cases import BulkCase
from preshrunk.problem.bulk.cone import Cone

_POINTS, _STEPS = 8, 20
_MOST_WORK = 2**23  # values of neurons in all steps. It is about 0.1 s


@np.errstate(all="ignore")
def attack_cone(bulk: BulkCase, random: np.random.Generator) -> tuple[Floats, float]:
    """The input that came nearest to being unsafe, and its margin."""
    cone, (first, last) = bulk.cone, bulk.case.box.closed()
    lower, upper, best, least = first[cone.inputs], last[cone.inputs], first / 2 + last / 2, np.inf
    unsafe = bulk.unsafe(bulk.conditions)
    shifts = (random.random((_POINTS, len(lower))) - 0.5) * np.linspace(0, 4, _POINTS)[:, None]
    points = np.clip((lower + upper) / 2 + shifts * (upper - lower), lower, upper)
    steps, aims = int(np.clip(_MOST_WORK // (_POINTS * sum(cone.sizes)), 4, _STEPS)), disjuncts(unsafe)
    for step in range(steps + 1):
        arguments, values = _run(cone, points)
        conditions = np.nan_to_num(values[-1], nan=np.inf)
        if (margins := margins_of(unsafe, points, conditions)).min() < least:
            best[cone.inputs], least = points[margins.argmin()], float(margins.min())
        if step == steps or least < 0 < step or not aims:
            break
        if step == 0:  # each point takes one of the nearest disjuncts
            aims.sort(key=lambda aim: margins_of(aim, points, conditions).min())
        rows = [_deciding(aims[n // 2 % len(aims)], own) for n, own in enumerate(conditions)]
        gradient = np.nan_to_num(_gradient(cone, arguments, values, np.array(rows)))
        length = min(3 / steps, 1) * 0.1 ** (step / steps) * 2 * (upper - lower)
        points = np.clip(points - length * np.sign(gradient), lower, upper)
    return best, least


def _deciding(formula: Formula, conditions: Floats) -> int:
    """The condition that gives the formula its margin."""
    if isinstance(formula, Constraint):
        return formula.outputs[0][0]
    rows = (_deciding(part, conditions) for part in formula.parts)
    return (min if isinstance(formula, Or) else max)(rows, key=conditions.__getitem__, default=0)


def _run(cone: Cone, points: Floats) -> tuple[list[Floats], list[Floats]]:
    """Each layer's argument and each value, as [point, entry]."""
    arguments, values = [], [points]
    for layer in cone.layers:
        parts = (link.times(link.weight, values[link.source].T).T for link in layer.links)
        arguments.append(sum(parts, np.tile(layer.bias, (len(points), 1))))
        values.append(layer.activation.apply(arguments[-1]))
    return arguments, values


def _gradient(cone: Cone, arguments: list[Floats], values: list[Floats], rows: Indices) -> Floats:
    gradients = [np.zeros(value.shape) for value in values]
    gradients[-1][np.arange(len(rows)), rows] = 1
    for number, layer in reversed(list(enumerate(cone.layers))):
        own = layer.activation.backward(arguments[number], values[number + 1], gradients[number + 1])
        for link in layer.links:
            gradients[link.source] += link.times(link.weight.T, own.T).T
    return gradients[0]
