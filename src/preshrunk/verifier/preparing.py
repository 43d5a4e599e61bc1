"""Load the kernels ahead of any clock."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import event

from preshrunk.model.network import Network
from preshrunk.model.query import And
from preshrunk.verifier.attack import attack
from preshrunk.verifier.diving import dive, new_stack
from preshrunk.verifier.linear_program import new_relaxation
from preshrunk.verifier.lowering import groups_of, lower_groups, lower_network
from preshrunk.verifier.problem import _tighten
from preshrunk.verifier.workspace import new_workspace


class _Announcer(event.Listener):
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce, self._announced = announce, False

    def on_start(self, _: Any) -> None:
        if not self._announced:
            self._announced = True
            self._announce(
                "Compiling the verifier for this processor. This happens once, and takes a minute."
            )

    def on_end(self, _: Any) -> None:
        pass


def prepare(announce: Callable[[str], None]) -> None:
    """Load the compiled kernels. If they have to be compiled first, say so through `announce`."""
    if dive.signatures:
        return
    circuit, radii = lower_groups(lower_network(Network.dense([[[1.0]]], [[0.0]])), groups_of(And(())))
    circuit.variables[["lower", "upper"]][0] = 0, 1
    work = new_workspace(len(circuit.variables), np.zeros(1, np.bool_))
    with event.install_listener("numba:compile", _Announcer(announce)):
        _tighten(circuit, radii, work, 1)
        attack(circuit, 16, 1, np.random.default_rng(0), work)
        dive(circuit, new_stack(circuit, 3), new_relaxation(1, 2), work, 0.0)
