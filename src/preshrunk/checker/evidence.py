"""Certificates of a bound problem: made from a verdict, and judged against the user's own files."""

from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from preshrunk.formats.loop_certificate import LoopCertificate
from preshrunk.model.bulk import BulkProof
from preshrunk.model.certificate import Certificate, Proof
from preshrunk.model.cuts import DiscreteProof, PairProof
from preshrunk.model.loop_evidence import LoopEvidence
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.verification import Verification
from preshrunk.problem.binding import Problem
from preshrunk.problem.discrete import uncut_cases

if TYPE_CHECKING:
    from preshrunk.checker.pair_proofs import PairProblem


def certificate_for(
    problem: Problem, found: Verification, requirement: str | None = None
) -> Certificate | None:
    """The certificate of a verdict, or None where it came with no evidence."""
    if found.verdict not in ("sat", "unsat") or not (found.proof or found.counterexample or found.vacuous):
        return None
    if isinstance(found.proof, LoopEvidence) or _is_of_flowpipes(problem):
        evidence = found.proof if isinstance(found.proof, LoopEvidence) else None
        return LoopCertificate.of(found.arithmetic, evidence, problem.hashes, requirement)
    inputs = found.counterexample.inputs if found.counterexample else None
    return Certificate(found.arithmetic, found.proof, inputs, problem.hashes, requirement)


def judge(certificate: Certificate, problem: Problem, progress: Progress = quiet) -> tuple[str | None, bool]:
    """Any flaw, and whether the certificate stands only for the smaller region that 0.1.0 gave it."""
    flaw = flaw_in(certificate, problem, progress)
    if flaw and isinstance(certificate.proof, Proof) and problem.has_graph and not problem.stated.statement:
        earlier = problem.first_released()
        differs = earlier.query != problem.query or earlier.fitted != problem.fitted
        if differs and not flaw_in(certificate, earlier, progress):
            return None, earlier.as_read != problem.as_read
    return flaw, False


def flaw_in(certificate: Certificate, problem: Problem, progress: Progress = quiet) -> str | None:
    """Why the certificate does not show its claim of this problem, or None if it does."""
    if certificate.arithmetic != problem.arithmetic:
        return f"it is about {certificate.arithmetic} arithmetic, where {problem.arithmetic} is demanded"
    if isinstance(certificate, LoopCertificate) or _is_of_flowpipes(problem):
        from preshrunk.checker.loops import flaw_in_loop

        return flaw_in_loop(certificate, problem, progress)
    if certificate.counterexample is not None:
        return _flaw_in_counterexample(certificate.counterexample, problem)
    if certificate.proof is None:
        return None if problem.vacuous else "it calls the property vacuous, which cannot be shown"
    if isinstance(certificate.proof, PairProof):
        return as_pairs(problem).flaw_in(certificate.proof, progress)
    return _flaw_in_steps(certificate.proof, problem, progress)


def _flaw_in_steps(
    proof: Proof | DiscreteProof | BulkProof, problem: Problem, progress: Progress
) -> str | None:
    from preshrunk.checker.checking import Flaw, check_proof

    if problem.posed.may_overflow:
        return "float32 may overflow in this region"
    query = uncut_cases(problem.query, proof.cuts) if isinstance(proof, DiscreteProof) else problem.query
    if not query:
        return "its cuts are not between the values of this property's discrete inputs"
    try:
        if isinstance(proof, BulkProof):
            from preshrunk.checker.bulk import check_bulk_proof

            check_bulk_proof(problem, proof, progress)
        else:
            steps = proof.parts if isinstance(proof, DiscreteProof) else proof
            check_proof(problem.network, query, steps, progress)
    except Flaw as flaw:
        return str(flaw)
    return None


def _flaw_in_counterexample(values: tuple[float, ...], problem: Problem) -> str | None:
    inputs, tensors = np.array(values), problem.inputs
    if len(inputs) != problem.stated.input_size:
        return f"the counterexample has {len(inputs)} inputs, and the network {problem.stated.input_size}"
    parts = np.split(inputs, np.cumsum([tensor.size for tensor in tensors])[:-1])
    with np.errstate(over="ignore"):
        if any(
            (part.astype(tensor.dtype) != part).any() for part, tensor in zip(parts, tensors, strict=True)
        ):
            return "the counterexample has a value that the network's input type cannot hold"
    if not problem.replay(inputs):
        return "the counterexample does not violate the property when the network is run"
    if problem.violations and (pairs := as_pairs(problem)).is_beyond_rounding(inputs):
        return None
    if problem.replay_suffices and (not problem.violations or pairs.needs_no_slack):
        return None
    from preshrunk.checker.checking import holds_at

    for case in problem.query.cases:
        point = problem.as_stated(case.box, list(map(Fraction, values)))
        if case.box.contains(point) and holds_at(problem.network, case.unsafe, point):
            return None
    return "the counterexample cannot be shown to violate the property over the reals"


def as_pairs(problem: Problem) -> "PairProblem":
    """Each kind of proof loads its own rules, so that no other has to trust them."""
    from preshrunk.checker.pair_proofs import PairProblem

    return PairProblem(problem)


def _is_of_flowpipes(problem: Problem) -> bool:
    if type(problem) is Problem:
        return False
    from preshrunk.problem.flow import FlowProblem

    return isinstance(problem, FlowProblem)
