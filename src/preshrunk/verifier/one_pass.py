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
from preshrunk.verifier.circuits.lowering import LoweredNetwork, lower_network
from preshrunk.verifier.circuits.workspace import new_workspace
from preshrunk.verifier.obligation import Obligation


class OnePass:
    def __init__(self, network: Network) -> None:
        self._network, self._any_box = network, box(np.zeros(network.input_size), 1)
        self._lowered: LoweredNetwork | None = None

    def margins(self, unsafe: Formula, lower: Floats, upper: Floats, deadline: Deadline) -> Floats:
        """For each constraint `form <= bound` of an `or`, a proved lower bound on `form - bound` in the box.

        It is +inf where the constraint cannot hold, and -inf after an overflow or with no time.
        """
        if deadline.left and not self._lowered:
            self._lowered = deadline.run(partial(lower_network, self._network))
        if not (self._lowered and deadline.left):
            return np.array([-np.inf])
        obligation = Obligation(self._lowered, Case(self._any_box, unsafe))
        variables, stop = obligation.circuit.variables, np.zeros(1, np.bool_)
        variables["lower"][: len(lower)], variables["upper"][: len(upper)] = lower, upper
        # Once `stop` is set, the rest of the pass uses intervals, which are loose but quick.
        alarm = threading.Timer(min(deadline.left, threading.TIMEOUT_MAX), stop.fill, [True])
        alarm.start()
        try:
            status = propagate_bounds(
                obligation.circuit, obligation.radii, new_workspace(len(variables), stop), UNSTABLE_ROWS
            )
        finally:
            alarm.cancel()
        return np.where(status == OVERFLOW, -np.inf, variables["lower"][variables["kind"] == CONDITION])
