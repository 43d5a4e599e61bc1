"""From a network and a query to a verdict."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.certificate import Proof
from preshrunk.model.deadline import Deadline
from preshrunk.model.level_proofs import has_levels
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.query import Case, Query
from preshrunk.model.threads import available_cores
from preshrunk.model.verification import Point, Verdict, Verification
from preshrunk.problem.ties import merge_tied_inputs
from preshrunk.verifier.explorer import Explorer, Task
from preshrunk.verifier.forms import Forms, suits_circuits, suits_levels
from preshrunk.verifier.opening import Opening
from preshrunk.verifier.preparing import kernels_for, prepare
from preshrunk.verifier.recording.guide import NO_GUIDE, Guide, guide_of
from preshrunk.verifier.recording.journal import NOWHERE, new_journal
from preshrunk.verifier.search import Search
from preshrunk.verifier.witness import Examiner, Replay

_QUICK_TO_LOWER = 10**6  # multiply-adds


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
    opening: Callable[[Case, int], Task] | None = None,
    record: bool = False,
    reuse: Proof | None = None,
    cluster: Any = None,
) -> Verification:
    """Decide a query on the network's logits. Sound, and complete up to rounding.

    `replay` says whether the user's own file violates the property at an input. A counterexample must.
    It must also violate the property over the reals, unless `replay_suffices`.
    With one thread, and `max_branches` in place of a timeout, the result is always the same.
    `opening` makes the first task of a case, given the number of threads.
    With `record`, an `unsat` comes with its proof. `reuse` is an earlier one to start from.
    With a `cluster`, which is a Dask client, its workers take the place of the threads.
    """
    if (query.input_size, query.output_size) != (network.input_size, network.output_size):
        raise ValueError("the query does not fit the network")
    prepare(log_warning, kernels_for(network if opening is None else network.input_size))
    deadline = Deadline(timeout)
    merged_network, query, merged = merge_tied_inputs(network, query)
    forms, by_levels = Forms(merged_network), opening is None and suits_levels(network)
    lower = partial(forms.first, by_levels)
    if not (deadline.run(lower) if network.multiply_adds > _QUICK_TO_LOWER else lower()):
        return Verification(verdict=Verdict.TIMED_OUT, seconds=deadline.seconds)
    examiner = Examiner(merged_network, forms, replay and (lambda x: replay(x[merged])), replay_suffices)
    guide, hints = guide_of(reuse) if reuse and not has_levels(reuse) else (NO_GUIDE, [])
    opening = _guided(guide, hints, query) if hints else opening or Opening
    if by_levels:
        opening = _by_levels(opening if suits_circuits(network) else None)
    threads = threads or available_cores()
    new_explorer: Callable[..., Explorer] = Explorer
    if cluster:
        from preshrunk.verifier.cluster.sending import Dispatcher

        dispatcher = Dispatcher(cluster, examiner, query.cases, guide, record)
        threads, new_explorer = dispatcher.threads, dispatcher.explorer

    def attempt(room: int | None) -> tuple[Verification, int | None]:
        journal = new_journal(record, room)
        search = Search(examiner, query.cases, opening, threads, seed, max_branches, journal, new_explorer)
        if timeout is None or timeout > 0:
            search.run(time.monotonic() + deadline.left, progress)
        found = _found_by(search, examiner, network, merged)
        if not (record and found.verdict is Verdict.UNSAT):
            return found, None
        proof = journal.proof([search.findings.starts[id(case)] for case in query.cases])
        return replace(found, proof=proof), journal.room_for_a_second_try

    found, room = attempt(None)
    # Only now is it known that more memory buys a certificate.
    if room and (again := attempt(room)[0]).proof:
        found = replace(again, branches=found.branches + again.branches)
    return replace(found, seconds=deadline.seconds)


def _found_by(search: Search, examiner: Examiner, network: Network, merged: Indices) -> Verification:
    """`merged` has the input of the search for each input of the network."""

    def point(inputs: Floats | None) -> Point | None:
        if inputs is None:
            return None
        with np.errstate(all="ignore"):
            return Point(tuple(inputs[merged].tolist()), tuple(network.logits(inputs[merged])[0].tolist()))

    findings, verdict, suspect, closest = search.findings, _verdict(search), None, None
    if findings.closest:
        _, case, inputs = findings.closest
        suspect = tuple(inputs[merged].tolist())
        if verdict in (Verdict.UNKNOWN, Verdict.TIMED_OUT):
            closest = examiner.within_region(case, inputs)
    by_rounding = None if findings.counterexample else findings.runtime_violation
    return Verification(
        verdict=verdict,
        counterexample=point(findings.counterexample.inputs) if findings.counterexample else None,
        reason=findings.reason if verdict is Verdict.UNKNOWN else None,
        closest=point(closest),
        runtime_violation=point(by_rounding.inputs) if by_rounding else None,
        suspect=suspect,
        branches=search.branches,
    )


def _by_levels(unrolled: Callable[[Case, int], Task] | None) -> Callable[[Case, int], Task]:
    from preshrunk.verifier.layerwise.regions import LevelOpening

    return lambda case, threads: LevelOpening(case, unrolled and unrolled(case, threads))


def _guided(guide: Guide, roots: list[int], query: Query) -> Callable[[Case, int], Task]:
    hints = dict(zip(map(id, query.cases), roots, strict=False))
    return lambda case, threads: Opening(case, threads, guide, hints.get(id(case), NOWHERE))


def _verdict(search: Search) -> Verdict:
    findings = search.findings
    if findings.counterexample:
        return Verdict.SAT
    if findings.are_final or (search.exhausted and findings.reason):
        return Verdict.UNKNOWN
    return Verdict.UNSAT if search.exhausted else Verdict.TIMED_OUT
