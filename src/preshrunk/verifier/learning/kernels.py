"""The two kernels that learning calls from Python."""

from preshrunk.model.certificate import EXACT
from preshrunk.verifier.bounds.lagrangian import lagrangian_bound
from preshrunk.verifier.circuits.circuit import Circuit, Span
from preshrunk.verifier.circuits.workspace import Workspace
from preshrunk.verifier.jit import entry_point
from preshrunk.verifier.recording.journal import Journal, note


@entry_point
def refutes(circuit: Circuit, aims: Span, work: Workspace) -> bool:
    """Whether the multipliers in `work` refute the group."""
    return lagrangian_bound(circuit, aims, work)[0] > 0


@entry_point
def note_lemma(journal: Journal, group: int, count: int) -> int:
    """Gives the place for its entries."""
    return note(journal, EXACT, group, 0.0, count)
