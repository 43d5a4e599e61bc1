"""RNN, GRU and LSTM, unrolled over their steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node, Operator
from preshrunk.formats.onnx.operators.curves import product, within
from preshrunk.formats.onnx.operators.products import matrix_product
from preshrunk.formats.onnx.values import (
    Real,
    Value,
    activate,
    add,
    concatenate,
    erring,
    reshaped,
    settled,
    subtract,
)
from preshrunk.model.activations import Activation, Relu, Sigmoid, Tanh
from preshrunk.model.arithmetic import LIBRARY_ERROR
from preshrunk.model.errors import InputError

_ACTIVATIONS: dict[str, Activation] = {"Sigmoid": Sigmoid(), "Tanh": Tanh(), "Relu": Relu()}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# A GRU's state stays in ±1, and float32 cannot add this much to that in so many steps.
_STATE_LIMIT, _MOST_STEPS = 1.0625, 10_000


def _part(value: Real, *index: int | slice) -> Real:
    return value.moved(lambda array: array[index])


@dataclass(frozen=True)
class _Cell:
    """One direction. Weights are [gate, inputs, hidden], and biases [2, gate, hidden]."""

    on_input: Real
    on_state: Real
    biases: Real
    activations: list[Activation]
    resets_late: bool
    is_bounded: bool

    def from_input(self, gate: int, x: Real) -> Real:
        return add(matrix_product(x, _part(self.on_input, gate)), _part(self.biases, 0, gate))

    def from_state(self, gate: int, h: Real) -> Real:
        return add(matrix_product(h, _part(self.on_state, gate)), _part(self.biases, 1, gate))

    def gate(self, gate: int, x: Real, h: Real, activation: int = 0) -> Real:
        return activate(add(self.from_input(gate, x), self.from_state(gate, h)), self.activations[activation])

    def rnn(self, x: Real, state: list[Real]) -> list[Real]:
        return [self.gate(0, x, state[0])]

    def gru(self, x: Real, state: list[Real]) -> list[Real]:
        (h,) = state
        update, reset = self.gate(0, x, h), self.gate(1, x, h)
        past = (
            product(reset, self.from_state(2, h))
            if self.resets_late
            else self.from_state(2, product(reset, h))
        )
        fresh = activate(add(self.from_input(2, x), past), self.activations[1])
        # A runtime takes (1 - update) * fresh + update * h, whose terms round one by one.
        mixed = erring(
            add(erring(fresh, LIBRARY_ERROR), product(update, subtract(h, fresh))), LIBRARY_ERROR, of=h
        )
        return [within(mixed, _STATE_LIMIT) if self.is_bounded else settled(mixed)]

    def lstm(self, x: Real, state: list[Real]) -> list[Real]:
        h, c = state
        inward, outward, forget = (self.gate(gate, x, h) for gate in range(3))
        c = settled(add(product(forget, c), product(inward, self.gate(3, x, h, activation=1))))
        h = product(outward, activate(c, self.activations[2]))
        return [within(h, _STATE_LIMIT) if self.is_bounded else settled(h), c]


def _stacked(parts: list[Real]) -> Real:
    """With the parts left apart, so that taking the last one later costs nothing."""
    return concatenate([reshaped(part, (1, *part.shape)) for part in parts], 0)


def _recurrent(
    kind: str, step: Callable[[_Cell, Real, list[Real]], list[Real]], node: Node
) -> list[Value | None]:
    direction, gates = node.choice("direction", "forward", "reverse", "bidirectional"), _GATES[kind]
    is_batch_first, resets_late = node.integer("layout", 0), bool(node.integer("linear_before_reset", 0))
    node.ignore("hidden_size")

    def laid_out(value: Real) -> Real:
        return value.moved(lambda array: array.swapaxes(0, 1)) if is_batch_first else value

    sequence, (directions, _, hidden) = laid_out(node.real(0)), node.constant(2).shape
    steps, batch, _ = sequence.shape
    names = node.texts("activations", _DEFAULTS[kind] * directions)
    if node.has(4) and (node.indices(4) != steps).any():
        raise InputError("sequences of different lengths are not supported.")
    is_coupled = node.integer("input_forget", 0)
    if node.has(7) or is_coupled or not set(names) <= set(_ACTIVATIONS):
        raise InputError(
            "peepholes, coupled gates, and activations other than Sigmoid, Tanh and Relu are not supported."
        )
    if not 0 < steps <= _MOST_STEPS or directions != 1 + (direction == "bidirectional"):
        raise InputError(f"it must have 1 to {_MOST_STEPS:,} steps, and weights for each direction.")
    zeros = Ball(np.zeros((directions, batch, hidden)))
    starts = [laid_out(node.real(at)) if node.has(at) else zeros for at in (5, 6)[: 1 + (kind == "LSTM")]]
    biases = node.constant(3) if node.has(3) else Ball(np.zeros((directions, 2 * gates * hidden)))
    outputs, ends = [], []
    for side in range(directions):
        own = names[side * len(_DEFAULTS[kind]) :][: len(_DEFAULTS[kind])]
        state = [_part(start, side) for start in starts]
        is_tame = kind == "LSTM" or (isinstance(state[0], Ball) and (state[0].magnitude <= 1).all())
        weights = (reshaped(_part(node.constant(at), side), (gates, hidden, -1)) for at in (1, 2))
        on_input, on_state = (weight.moved(lambda array: array.swapaxes(1, 2)) for weight in weights)
        activations, is_bounded = (
            [_ACTIVATIONS[name] for name in own],
            bool(is_tame) and own == _DEFAULTS[kind],
        )
        own_biases = reshaped(_part(biases, side), (2, gates, hidden))
        cell, history = _Cell(on_input, on_state, own_biases, activations, resets_late, is_bounded), {}
        for time in range(steps)[:: -1 if side or direction == "reverse" else 1]:
            state = step(cell, _part(sequence, time), state)
            history[time] = state[0]
        outputs.append(_stacked([history[time] for time in range(steps)]))
        ends.append(state)
    order = (2, 1, 0, 3) if is_batch_first else (1, 0, 2, 3)
    every_step = _stacked(outputs).moved(lambda array: array.transpose(order))
    return [every_step, *(laid_out(_stacked(list(parts))) for parts in zip(*ends, strict=True))]


OPERATORS: dict[str, Operator] = {
    "RNN": partial(_recurrent, "RNN", _Cell.rnn),
    "GRU": partial(_recurrent, "GRU", _Cell.gru),
    "LSTM": partial(_recurrent, "LSTM", _Cell.lstm),
}
