"""Repair: the original's own weights, changed as little as the properties allow."""

from collections.abc import Sequence

from preshrunk.data.original import Original
from preshrunk.formats.files import suffix_of
from preshrunk.formats.networks import NetworkFile, decode_network, encode_network, self_contained
from preshrunk.formats.runnable import network_of
from preshrunk.model.clock import Clock
from preshrunk.model.verification import Verification
from preshrunk.shrinking.candidates import trained
from preshrunk.shrinking.counterexample_loop import Attempt, best_of, rounds
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import VerifiedStudent, prove_file
from preshrunk.shrinking.result import Start
from preshrunk.training.drafts import Draft
from preshrunk.training.tuning import REPAIR_RATE

_FEWEST_BRANCHES, _BRANCH_GROWTH = 200_000, 10  # the second over the original's hardest proof
_TRAINING_SHARE = 0.5  # of the time


def repaired(job: Job, before: Sequence[Verification], clock: Clock) -> Attempt:
    """The closest proved network of the original's shape. `before` has the original's verdicts."""
    network = network_of(job.original.source)
    branches = max(_FEWEST_BRANCHES, _BRANCH_GROWTH * max(found.branches for found in before))
    if not any(found.counterexample or found.runtime_violation for found in before):
        content = _own_content(job.original)
        as_it_is = VerifiedStudent(content, decode_network(content, "student.onnx"), tuple(before))
        if as_it_is.unproved:
            as_it_is = prove_file(job, content, branches, clock)
        if not as_it_is.unproved:
            fidelity = job.fidelity(as_it_is.file)
            return Attempt(proof=as_it_is, fidelity=fidelity, start=Start.ORIGINAL, is_trained=False)
    draft = Draft(job.original.kept_in_range(network), REPAIR_RATE, is_trained=True)
    student = trained(job, Start.ORIGINAL, draft, job.steps, clock.part(_TRAINING_SHARE), before)
    return best_of(rounds(job, student, {student.start: student.fidelity}, clock, branches))


def _own_content(original: Original) -> bytes:
    """The user's very file, if it is ONNX."""
    source = original.source
    if isinstance(source, NetworkFile) and suffix_of(source.path) != ".nnet" and source.path.is_file():
        return self_contained(source.path, whole=True)
    return encode_network(network_of(source))
