"""What the verifier's first bounds say, before any search. It costs a fraction of a call to `solve`."""

import threading
from functools import partial

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.network import Network
from preshrunk.model.properties import box
from preshrunk.model.query import Case, Formula
from preshrunk.problem.lowering import CONDITION
from preshrunk.verifier.bounds.propagation import OVERFLOW, UNSTABLE_ROWS, propagate_bounds
from preshrunk.verifier.circuits.workspace import new_workspace
from preshrunk.verifier.forms import Forms, suits_circuits
from preshrunk.verifier.obligation import Obligation


class OnePass:
    def __init__(self, network: Network) -> None:
        self._network, self._any_box = network, box(np.zeros(network.input_size), 1)
        self._forms, self._by_levels = Forms(network), not suits_circuits(network)
        self._is_lowered = False

    def margins(self, unsafe: Formula, lower: Floats, upper: Floats, deadline: Deadline) -> Floats:
        """For each constraint `form <= bound` of an `or`, a proved lower bound on `form - bound` in the box.

        It is +inf where the constraint cannot hold, and -inf after an overflow or with no time.
        """
        if deadline.left and not self._is_lowered:
            self._is_lowered = bool(deadline.run(partial(self._forms.first, self._by_levels)))
        if not (self._is_lowered and deadline.left):
            return np.array([-np.inf])
        case, stop = Case(self._any_box, unsafe), np.zeros(1, np.bool_)
        alarm = threading.Timer(min(deadline.left, threading.TIMEOUT_MAX), stop.fill, [True])
        alarm.start()
        try:
            return (self._on_levels if self._by_levels else self._on_circuit)(case, lower, upper, stop)
        finally:
            alarm.cancel()

    def _on_circuit(self, case: Case, lower: Floats, upper: Floats, stop: np.ndarray) -> Floats:
        """Once `stop` is set, the rest of the pass uses intervals, which are loose but quick."""
        obligation = Obligation(self._forms.circuit, case)
        variables = obligation.circuit.variables
        variables["lower"][: len(lower)], variables["upper"][: len(upper)] = lower, upper
        work = new_workspace(len(variables), stop)
        status = propagate_bounds(obligation.circuit, obligation.radii, work, UNSTABLE_ROWS)
        return np.where(status == OVERFLOW, -np.inf, variables["lower"][variables["kind"] == CONDITION])

    def _on_levels(self, case: Case, lower: Floats, upper: Floats, stop: np.ndarray) -> Floats:
        from preshrunk.verifier.layerwise.obligation import LevelObligation

        return LevelObligation(self._forms.levels, case).margins(lower, upper, stop)
