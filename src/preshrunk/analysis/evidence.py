"""Certificates of a bound problem: made from a verdict, and judged against the user's own files."""

from fractions import Fraction

import numpy as np

from preshrunk.analysis.binding import Problem
from preshrunk.model.certificate import Certificate
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.verification import Verification


def certificate_for(problem: Problem, found: Verification) -> Certificate | None:
    """None where the verdict came with no evidence."""
    if found.verdict not in ("sat", "unsat") or not (found.proof or found.counterexample or found.vacuous):
        return None
    inputs = found.counterexample.inputs if found.counterexample else None
    return Certificate(problem.arithmetic, found.proof, inputs, problem.hashes)


def flaw_in(certificate: Certificate, problem: Problem, progress: Progress = quiet) -> str | None:
    """Why the certificate does not show its claim of this problem, or None if it does."""
    from preshrunk.checker.checking import Flaw, check_proof

    if certificate.arithmetic != problem.arithmetic:
        return f"it is about {certificate.arithmetic} arithmetic, where {problem.arithmetic} is demanded"
    if certificate.counterexample is not None:
        return _flaw_in_counterexample(certificate.counterexample, problem)
    if certificate.proof is None:
        return None if problem.why_vacuous() else "it calls the property vacuous, which cannot be shown"
    if problem.may_overflow:
        return "float32 may overflow in this region"
    try:
        check_proof(problem.network, problem.query, certificate.proof, progress)
    except Flaw as flaw:
        return str(flaw)
    return None


def _flaw_in_counterexample(values: tuple[float, ...], problem: Problem) -> str | None:
    from preshrunk.checker.checking import holds_at

    inputs, tensors = np.array(values), problem.network.inputs
    if len(inputs) != problem.network.input_size:
        return f"the counterexample has {len(inputs)} inputs, and the network {problem.network.input_size}"
    parts = np.split(inputs, np.cumsum([tensor.size for tensor in tensors])[:-1])
    with np.errstate(over="ignore"):
        if any(
            (part.astype(tensor.dtype) != part).any() for part, tensor in zip(parts, tensors, strict=True)
        ):
            return "the counterexample has a value that the network's input type cannot hold"
    if not problem.replay(inputs):
        return "the counterexample does not violate the property when the network is run"
    exact = list(map(Fraction, values))
    unsafe = (case.unsafe for case in problem.query.cases if problem.admits(case.box, exact))
    if problem.replay_suffices or any(holds_at(problem.network, formula, inputs) for formula in unsafe):
        return None
    return "the counterexample cannot be shown to violate the property over the reals"
