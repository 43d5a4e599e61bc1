"""An earlier proof as a guide to the search. It only suggests splits and multipliers, so it may be wrong.

A hint is the number of one of its steps, or NOWHERE.
"""

from typing import NamedTuple

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.model.certificate import ENTRY, FOCUS, LEAF, STEP, Proof
from preshrunk.verifier.circuits.circuit import Circuit, Records
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import inlined
from preshrunk.verifier.recording.journal import NOWHERE


class Guide(NamedTuple):
    steps: Records
    entries: Records
    starts: Indices  # [step]: its first entry
    seconds: Indices  # [step]: where its second subtree starts, if it has one


NO_GUIDE = Guide(np.zeros(0, STEP), np.zeros(0, ENTRY), np.zeros(0, np.int64), np.zeros(0, np.int64))


def guide_of(proof: Proof) -> tuple[Guide, list[int]]:
    """A proof as a guide, and the hint for each of its trees that is whole."""
    kinds, counts = proof.steps["kind"], proof.steps["count"].astype(np.int64)
    is_leaf, is_fork = kinds == LEAF, kinds >= FOCUS
    depths = np.cumsum(is_fork) - np.cumsum(is_leaf)
    # As with brackets, a fork's first subtree ends at the next leaf of the same depth.
    brackets = np.flatnonzero(is_leaf | is_fork)
    brackets = brackets[np.argsort((depths + is_leaf)[brackets], kind="stable")]
    seconds = np.zeros(len(kinds), np.int64)
    seconds[brackets[:-1]] = brackets[1:] + 1
    ends = np.flatnonzero(np.diff(np.minimum.accumulate(np.minimum(depths, 0)), prepend=0)) + 1
    return Guide(proof.steps, proof.entries, np.cumsum(counts) - counts, seconds), [0, *ends.tolist()][:-1]


@inlined
def index_names(circuit: Circuit, work: Workspace) -> None:
    for index in range(len(circuit.variables)):
        work.indices[circuit.variables[index].name] = index


@inlined
def place_of(circuit: Circuit, name: int, work: Workspace) -> int:
    """The variable of that name, or NOWHERE. It needs `index_names` first."""
    index = work.indices[name] if 0 <= name < len(work.indices) else len(circuit.variables)
    return index if index < len(circuit.variables) and circuit.variables[index].name == name else NOWHERE
