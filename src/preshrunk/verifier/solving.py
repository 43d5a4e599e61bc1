"""From a network and a query to a verdict."""

import math
import os
import time
from collections.abc import Callable

import numpy as np

from preshrunk.model.arrays import Indices
from preshrunk.model.certificate import Proof
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.query import Case, Query
from preshrunk.model.ties import merge_tied_inputs
from preshrunk.model.verification import Point, Verdict, Verification
from preshrunk.verifier.circuits.journal import NOWHERE, new_journal
from preshrunk.verifier.circuits.lowering import lower_network
from preshrunk.verifier.circuits.workspace import new_workspace
from preshrunk.verifier.explorer import Task
from preshrunk.verifier.guide import guide_of
from preshrunk.verifier.opening import Opening
from preshrunk.verifier.preparing import kernels_for, prepare
from preshrunk.verifier.search import Search
from preshrunk.verifier.witness import Candidate, Examiner, Replay


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def solve(
    network: Network,
    query: Query,
    *,
    timeout: float | None = None,
    threads: int | None = None,
    seed: int = 0,
    replay: Replay | None = None,
    replay_suffices: bool = False,
    max_branches: int | None = None,
    progress: Progress = quiet,
    opening: Callable[[Case, int], Task] = Opening,
    record: bool = False,
    reuse: Proof | None = None,
) -> Verification:
    """Decide a query on the network's logits. Sound, and complete up to rounding.

    `replay` says whether the user's own file violates the property at an input. A counterexample must.
    It must also violate the property over the reals, unless `replay_suffices`.
    With one thread, and `max_branches` in place of a timeout, the result is always the same.
    `opening` makes the first task of a case, given the number of threads.
    With `record`, an `unsat` comes with its proof. `reuse` is an earlier one to start from.
    """
    if (query.input_size, query.output_size) != (network.input_size, network.output_size):
        raise ValueError("the query does not fit the network")
    prepare(log_warning, kernels_for(network.input_size))
    started = time.monotonic()
    merged_network, query, merged = merge_tied_inputs(network, query)
    examiner = Examiner(
        merged_network,
        lower_network(merged_network),
        replay and (lambda x: replay(x[merged])),
        replay_suffices,
    )
    if reuse:
        opening = _guided(reuse, query)
    journal = new_journal(record)
    search = Search(examiner, query.cases, opening, threads or available_cores(), seed, max_branches, journal)
    if timeout is None or timeout > 0:
        search.run(math.inf if timeout is None else started + timeout, progress)

    findings, closest = search.findings, None
    if findings.closest and not findings.counterexample:
        _, problem, inputs = findings.closest
        hurry = np.array([not search.exhausted and timeout is not None])  # the time may be up
        work = new_workspace(len(problem.circuit.variables), hurry)
        closest = examiner.examine(problem, inputs, work)
        if not (closest.moved_pins and search.exhausted):
            findings.record(closest)

    def point(candidate: Candidate | None) -> Point | None:
        if candidate is None:
            return None
        inputs = candidate.inputs[merged]
        with np.errstate(all="ignore"):
            return Point(tuple(inputs.tolist()), tuple(network.logits(inputs)[0].tolist()))

    verdict, proof = _verdict(search), None
    if record and verdict is Verdict.UNSAT:
        proof = journal.proof([findings.starts[id(case)] for case in query.cases])
    return Verification(
        verdict=verdict,
        counterexample=point(findings.counterexample),
        reason=findings.reason if verdict is Verdict.UNKNOWN else None,
        closest=point(closest) if verdict in (Verdict.UNKNOWN, Verdict.TIMED_OUT) else None,
        runtime_violation=point(findings.runtime_violation),
        proof=proof,
        notes=_pin_notes(findings.counterexample, merged),
        branches=search.branches,
        seconds=time.monotonic() - started,
    )


def _guided(proof: Proof, query: Query) -> Callable[[Case, int], Task]:
    guide, roots = guide_of(proof)
    hints = dict(zip(map(id, query.cases), roots, strict=False))
    return lambda case, threads: Opening(case, threads, guide, hints.get(id(case), NOWHERE))


def _verdict(search: Search) -> Verdict:
    findings = search.findings
    if findings.counterexample:
        return Verdict.SAT
    if findings.are_final or (search.exhausted and findings.reason):
        return Verdict.UNKNOWN
    return Verdict.UNSAT if search.exhausted else Verdict.TIMED_OUT


def _pin_notes(counterexample: Candidate | None, merged: Indices) -> tuple[str, ...]:
    if counterexample is None or not counterexample.moved_pins:
        return ()
    moved = set(counterexample.moved_pins)
    names = [f"X_{old}" for old, new in enumerate(merged.tolist()) if new in moved]
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return (
        f"The property pins {listed} to a number that the network's input type cannot hold. "
        "The counterexample takes the nearest that it can.",
    )
