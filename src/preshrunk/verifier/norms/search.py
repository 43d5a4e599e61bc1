"""One pass of CROWN with the dual norm at the inputs, and a Frank-Wolfe attack. Sound, and not complete."""

import numpy as np

from preshrunk.model.arrays import Floats, sum_error
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Network
from preshrunk.model.query import Case
from preshrunk.problem.lowering import IDENTITY, RELU
from preshrunk.verifier.bounds.propagation import NO_ROWS, OVERFLOW, REFUTED, propagate_bounds
from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.circuits.lowering import lower_network
from preshrunk.verifier.circuits.workspace import new_workspace
from preshrunk.verifier.norms.balls import NormBall
from preshrunk.verifier.norms.forms import linear_forms
from preshrunk.verifier.obligation import Obligation

_BLOCKS_AT_ONCE = 32
_STEPS, _BLUR = 40, 1e-4  # a gradient is that of the lines on a box this share of the radius wide


class BallSearch:
    """For a case whose unsafe condition is an `or` of constraints, as a change of decision is."""

    def __init__(self, network: Network, case: Case) -> None:
        self._obligation = Obligation(lower_network(network), case)
        circuit = self._obligation.circuit
        self._work = new_workspace(len(circuit.variables), np.zeros(1, np.bool_))
        self._starts = np.flatnonzero(np.diff(circuit.blocks["level"], prepend=-1, append=-1)).tolist()

    def is_safe(self, ball: NormBall, deadline: Deadline) -> bool:
        circuit = self._within(ball.lower, ball.upper)
        for start, end in zip(self._starts, self._starts[1:], strict=False):
            # Each level's lines are drawn on the bounds that the levels before it have left.
            status = self._draw_lines(circuit)
            for first in range(start, end, _BLOCKS_AT_ONCE):
                rows = self._rows(circuit, first, last := min(first + _BLOCKS_AT_ONCE, end))
                is_stable = (rows["kind"] == RELU) & ((rows["lower"] >= 0) | (rows["upper"] <= 0))
                # A later level may overflow on intervals and recover. One that was not reached is lost.
                if not deadline.left or (status == OVERFLOW and not np.isfinite(rows["upper"]).all()):
                    return False
                if not (is_stable | (rows["kind"] == IDENTITY)).all():
                    low, high = (self._least(ball, each) for each in self._forms(circuit, start, first, last))
                    rows["lower"], rows["upper"] = np.fmax(rows["lower"], low), np.fmin(rows["upper"], -high)
        return self._draw_lines(circuit) == REFUTED

    def nearest_to_unsafe(self, ball: NormBall, deadline: Deadline) -> Floats:
        """A point of the ball, but for rounding."""
        point, best, (start, end) = ball.centre, (ball.centre, np.inf), self._starts[-2:]
        for step in range(_STEPS):
            circuit = self._within(
                point - _BLUR * ball.radius / len(point), point + _BLUR * ball.radius / len(point)
            )
            if self._draw_lines(circuit) == OVERFLOW or not deadline.left:
                break
            forms = self._forms(circuit, start, start, end)[0]
            margins = forms[:, :-1] @ point + forms[:, -1]
            best = min(best, (point, float(margins.min())), key=lambda each: each[1])
            aim = self._least(ball, forms).argmin()
            point = point + (ball.lowest_point(forms[aim, :-1]) - point) * 2 / (step + 2)
        return best[0]

    def _within(self, lower: Floats, upper: Floats) -> Circuit:
        circuit = self._obligation.within(None)
        inputs = circuit.variables[: circuit.inputs]
        inputs["lower"], inputs["upper"] = lower, upper
        return circuit

    def _draw_lines(self, circuit: Circuit) -> int:
        status = propagate_bounds(circuit, self._obligation.radii, self._work, NO_ROWS)
        circuit.variables["settled"][circuit.inputs :] = True  # so that back-substitution passes through them
        return status

    @staticmethod
    def _rows(circuit: Circuit, first: int, end: int) -> np.ndarray:
        last = circuit.blocks[end - 1]
        return circuit.variables[circuit.blocks[first]["first"] : last["first"] + last["rows"]]

    def _forms(self, circuit: Circuit, start: int, first: int, end: int) -> Floats:
        forms = np.empty((2, len(self._rows(circuit, first, end)), circuit.inputs + 1))
        linear_forms(circuit, start, first, end, forms, self._work)
        return forms

    @staticmethod
    def _least(ball: NormBall, forms: Floats) -> Floats:
        varying, constant = ball.least(forms[:, :-1]), forms[:, -1]
        least = varying + constant - sum_error(2) * (np.abs(varying) + np.abs(constant))
        return np.where(np.isfinite(least), least, -np.inf)
