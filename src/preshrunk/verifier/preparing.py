"""Load the kernels ahead of any clock."""

from collections.abc import Callable
from functools import cache

import numpy as np

from preshrunk.formats.compiling import announcing_compilation
from preshrunk.model.arrays import Floats
from preshrunk.model.certificate import ENTRY, LEAF
from preshrunk.model.network import Network
from preshrunk.model.query import And
from preshrunk.problem.lowering import SIGMOID, groups_of
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.bounds.convex_hull import choose_planes
from preshrunk.verifier.bounds.propagation import UNSTABLE_ROWS, propagate_bounds
from preshrunk.verifier.circuits.circuit import Circuit
from preshrunk.verifier.circuits.lowering import lower_groups, lower_network
from preshrunk.verifier.circuits.workspace import Workspace, new_workspace
from preshrunk.verifier.forms import suits_circuits, suits_levels
from preshrunk.verifier.input_splitting.diving import dive
from preshrunk.verifier.input_splitting.stack import new_stack
from preshrunk.verifier.neuron_splitting.frontier import Splitter, roots
from preshrunk.verifier.neuron_splitting.reducing import tighten_in_place
from preshrunk.verifier.neuron_splitting.seeding import Seeds
from preshrunk.verifier.neuron_splitting.tree import EFFORT
from preshrunk.verifier.pgd import attack
from preshrunk.verifier.recording.guide import Guide, guide_of
from preshrunk.verifier.recording.journal import NOWHERE, new_journal
from preshrunk.verifier.recording.steps import note_bounds
from preshrunk.verifier.tuning import MOST_INPUTS_FOR_HALVING


def _rehearsal() -> tuple[Circuit, Floats, Workspace, Guide]:
    """A tightened circuit of one row, with its radii, and a proof of one leaf."""
    circuit, radii = lower_groups(lower_network(Network.dense([[[1.0]]], [[0.0]])), groups_of(And(())))
    circuit.variables[["lower", "upper"]][0] = 0, 1
    work, journal = new_workspace(len(circuit.variables), np.zeros(1, np.bool_)), new_journal(True)
    propagate_bounds(circuit, radii, work, UNSTABLE_ROWS)
    journal.add_with(start := journal.start(), LEAF, 0, np.zeros(0, ENTRY))
    proof = journal.proof([start])
    assert proof
    return circuit, radii, work, guide_of(proof)[0]


@cache
def _call_diving_kernels() -> None:
    circuit, _, work, guide = _rehearsal()
    note_bounds(circuit, work.journal)
    attack(circuit, 1, None, np.random.default_rng(0), work)
    dive(circuit, new_stack(circuit, 1, 2), work, 0.0, guide, NOWHERE)


@cache
def _call_every_kernel() -> None:
    _call_diving_kernels()
    circuit, radii, work, guide = _rehearsal()
    Seeds(guide, {}, {}).leaves(roots(circuit), range(1), circuit, work)
    choose_planes(circuit)
    tighten_in_place(circuit, radii, work)
    Splitter(circuit, EFFORT, np.zeros(1), np.zeros((3, 2))).advance(roots(circuit), 1, work)


def kernels_for(subject: Network | int | None) -> Callable[[], None]:
    """What `prepare` must call for this network, for a small one with so many inputs, or for any such."""
    searches = _searches_for(subject)
    if not isinstance(subject, Network) or all(
        each.activation.is_piecewise_linear for each in subject.layers
    ):
        return searches

    def call_with_smooth_rules() -> None:
        relaxations.value(SIGMOID, 0.0)
        searches()

    return call_with_smooth_rules


def _searches_for(subject: Network | int | None) -> Callable[[], None]:
    inputs = subject.input_size if isinstance(subject, Network) else subject
    unrolled = (
        _call_every_kernel if inputs is None or inputs > MOST_INPUTS_FOR_HALVING else _call_diving_kernels
    )
    if not (isinstance(subject, Network) and suits_levels(subject)):
        return unrolled
    from preshrunk.verifier.layerwise.preparing import call_level_kernels

    def call_both() -> None:
        call_level_kernels()
        unrolled()

    return call_both if suits_circuits(subject) else call_level_kernels


def prepare(announce: Callable[[str], None], call_kernels: Callable[[], None] = _call_every_kernel) -> None:
    """Load the compiled kernels. If they have to be compiled first, say so through `announce`."""
    with announcing_compilation(announce, "the verifier"):
        call_kernels()
