"""Load the kernels ahead of any clock."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.core import event

from preshrunk.model.certificate import LEAF
from preshrunk.model.lowering import groups_of
from preshrunk.model.network import Network
from preshrunk.model.query import And
from preshrunk.verifier.attack import attack
from preshrunk.verifier.circuits.bounds import UNDECIDED_BLOCKS, tighten
from preshrunk.verifier.circuits.journal import NOWHERE, new_journal
from preshrunk.verifier.circuits.lowering import lower_groups, lower_network
from preshrunk.verifier.circuits.recording import (
    note_bounds,
)
from preshrunk.verifier.circuits.workspace import new_workspace
from preshrunk.verifier.few_inputs.diving import dive
from preshrunk.verifier.few_inputs.stack import new_stack
from preshrunk.verifier.guide import NO_GUIDE, guide_of
from preshrunk.verifier.many_inputs.frontier import Splitter, roots
from preshrunk.verifier.many_inputs.reducing import refine_in_place
from preshrunk.verifier.many_inputs.seeding import Seeds


class _Announcer(event.Listener):
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce, self._announced = announce, False

    def on_start(self, _: Any) -> None:
        if not self._announced:
            self._announced = True
            self._announce(
                "Compiling the verifier for this processor. This happens once, and takes about 30 s."
            )

    def on_end(self, _: Any) -> None:
        pass


@cache
def _call_every_kernel() -> None:
    circuit, radii = lower_groups(lower_network(Network.dense([[[1.0]]], [[0.0]])), groups_of(And(())))
    circuit.variables[["lower", "upper"]][0] = 0, 1
    work = new_workspace(len(circuit.variables), np.zeros(1, np.bool_))
    tighten(circuit, radii, work, UNDECIDED_BLOCKS)
    note_bounds(circuit, work.journal)
    rehearsal = new_journal(True)
    rehearsal.add(start := rehearsal.start(), LEAF)
    rehearsed = rehearsal.proof([start])
    assert rehearsed
    attack(circuit, None, np.random.default_rng(0), work)
    dive(circuit, new_stack(circuit, 1, 2), work, 0.0, NO_GUIDE, NOWHERE)
    root, one_leaf = roots(circuit), guide_of(rehearsed)[0]
    Seeds(one_leaf, {}, {}).leaves(root, range(1), circuit, work)
    refine_in_place(circuit, radii, work)
    Splitter(circuit, np.zeros(1), np.zeros((3, 2))).advance(root, 1, work)


def prepare(announce: Callable[[str], None], call_kernels: Callable[[], None] = _call_every_kernel) -> None:
    """Load the compiled kernels. If they have to be compiled first, say so through `announce`."""
    with event.install_listener("numba:compile", _Announcer(announce)):
        call_kernels()
