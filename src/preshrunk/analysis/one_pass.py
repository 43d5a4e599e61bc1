"""What the verifier's first bounds say, before any search."""

import threading

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Deadline
from preshrunk.model.lowering import CONDITION
from preshrunk.model.network import Network
from preshrunk.model.query import Query
from preshrunk.verifier.circuits.bounds import OVERFLOW, UNDECIDED_BLOCKS, tighten
from preshrunk.verifier.circuits.lowering import lower_network
from preshrunk.verifier.circuits.workspace import new_workspace
from preshrunk.verifier.problem import Problem


def shortfalls(network: Network, query: Query, deadline: Deadline) -> Floats:
    """For each constraint `form <= bound`, an s >= 0 with `form >= bound - s` proved in every case's box.

    All cases must have the same `or` of constraints. It is infinite after an overflow, or with no time.
    """
    lowered, found, stop = lower_network(network), np.zeros(1), np.zeros(1, np.bool_)
    # Once `stop` is set, the rest of a pass uses intervals, which are loose but quick.
    alarm = threading.Timer(min(deadline.left, threading.TIMEOUT_MAX), stop.fill, [True])
    alarm.daemon = True
    alarm.start()
    try:
        for case in query.cases:
            if not deadline.left:
                return found + np.inf
            problem = Problem(lowered, case)
            variables = problem.circuit.variables
            work = new_workspace(len(variables), stop)
            if tighten(problem.circuit, problem.radii, work, UNDECIDED_BLOCKS) == OVERFLOW:
                return found + np.inf
            found = np.maximum(found, -variables["lower"][variables["kind"] == CONDITION])
    finally:
        alarm.cancel()
    return found
