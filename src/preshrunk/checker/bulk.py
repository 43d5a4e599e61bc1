"""Follow a proof about the small problems that the cases of a large one are reduced to."""

from preshrunk.checker.checking import check_proof
from preshrunk.checker.trees import Flaw
from preshrunk.model.bulk import BulkProof
from preshrunk.model.progress import Progress
from preshrunk.problem.binding import Problem
from preshrunk.problem.bulk.cases import NOWHERE_UNSAFE, BulkCase
from preshrunk.problem.bulk.reading import layers_in_bulk


def check_bulk_proof(problem: Problem, proof: BulkProof, progress: Progress) -> None:
    """Raises a Flaw unless it shows that no case of the problem is met."""
    layers, cases = layers_in_bulk(problem), problem.query.cases
    if not layers or len(cases) != len(proof.parts):
        raise Flaw("it is a proof in bulk, which does not fit this network and this property")
    for number, (case, selection, part) in enumerate(zip(cases, proof.selections, proof.parts, strict=True)):
        progress("Enclosing the network", number / len(cases))
        bulk = BulkCase(layers, problem.query, case)
        if not bulk.may_keep(selection):
            raise Flaw("it leaves out a condition that may hold, or lists what it keeps out of order")
        if bulk.unsafe(selection.conditions) != NOWHERE_UNSAFE:
            if not (reduced := bulk.reduced(selection)):
                raise Flaw("what it keeps makes no smaller network of these files")
            del bulk  # its zonotope is large
            check_proof(*reduced, part, progress)
