"""Running one cell. Its network and its verdicts depend on nothing but the cell and its subject."""

import time
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from preshrunk.abstraction import ExactRemoval, abstract_network
from preshrunk.abstraction.names import METHODS
from preshrunk.data.costs import DEFAULT_STEPS
from preshrunk.data.fidelity import compare_outputs
from preshrunk.data.original import Original, probed
from preshrunk.data.usage import Usage, usage_of
from preshrunk.formats.answers import answer_record
from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.networks import decode_network, encode_network
from preshrunk.formats.runnable import Runnable, decode_model, file_of, network_of
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.clock import Clock
from preshrunk.model.errors import InputError, cause_of
from preshrunk.model.progress import quiet
from preshrunk.model.query import Query
from preshrunk.problem.binding import bind
from preshrunk.shrinking.candidates import ABSTRACTION_ROWS
from preshrunk.shrinking.counterexample_loop import attempt
from preshrunk.shrinking.goals.safety import OutputSafety, output_property
from preshrunk.shrinking.job import Job
from preshrunk.shrinking.proving import settle
from preshrunk.studies.cells import ORIGINAL, Cell, StudySubject
from preshrunk.training.distiller import Distiller, Student
from preshrunk.training.drafts import Size
from preshrunk.training.recipe import Recipe
from preshrunk.verifier.methods import method_of

_MEASURING_ROWS = 50_000
_CALLS = 250_000  # of a black box. It is fixed, since a cell must not depend on the machine's speed


class CellResult(NamedTuple):
    record: dict[str, Any]
    network: bytes | None = None
    is_final: bool = True
    """False after an accident, such as a lack of memory. The next run then tries the cell again."""

    @staticmethod
    def of(error: BaseException) -> "CellResult":
        return CellResult(
            {"status": "failed", "reason": cause_of(error)}, None, isinstance(error, InputError)
        )


class Bench(NamedTuple):
    """A subject made ready. All of its cells share the split of the inputs, and are measured on the same."""

    original: Original
    usage: Usage
    measuring: Samples
    wanted: Floats


@lru_cache(maxsize=2)
def bench_of(subject: StudySubject) -> Bench:
    source = probed(decode_model(subject.content, subject.name), subject.domain, subject.inputs)
    original = Original(source, _CALLS if isinstance(source, BlackBox) else None)
    usage = usage_of(original, subject.domain, subject.inputs, seed=0)
    measuring = next(iter(usage.measuring.values()))
    if not subject.inputs:
        measuring = Samples(measuring.inputs[:_MEASURING_ROWS])
    return Bench(original, usage, measuring, original.outputs(measuring.inputs))


def run_cell(subject: StudySubject, cell: Cell) -> CellResult:
    try:
        return _run(subject, cell)
    except Exception as error:
        return CellResult.of(error)


def _run(subject: StudySubject, cell: Cell) -> CellResult:
    bench = bench_of(subject)
    method_of(subject.verifier).prepare(lambda news: None, subject.input_size)
    file, content, record = file_of(bench.original.source), None, {}
    if cell.method != ORIGINAL:
        started = time.perf_counter()
        student = _shrunk(subject, bench, cell)
        record = {
            "training_seconds": time.perf_counter() - started,
            "curve": list(map(asdict, student.curve)),
        }
        content = encode_network(student.network)
        file = decode_network(content, "student.onnx")
    got = file.run(bench.measuring.inputs)
    fidelity = compare_outputs(bench.wanted, got, subject.decision, bench.measuring.labels)
    record = {
        "status": "done",
        "settings": {"network": subject.name, **cell.settings},
        "widths": file.size.hidden_widths or (),
        "parameters": file.size.parameters,
        "agreement": fidelity.agreement and fidelity.agreement.value,
        "accuracy": fidelity.accuracy and fidelity.accuracy.value,
        "rms_error": fidelity.rms_error.value,
        "properties": {name: _verified(subject, file, query) for name, query in subject.properties.items()},
        **record,
    }
    return CellResult(record, content)


def _shrunk(subject: StudySubject, bench: Bench, cell: Cell) -> Student:
    teacher, seed, method = (
        partial(network_of, bench.original.source),
        cell.seed or 0,
        METHODS.get(cell.method),
    )
    if isinstance(method, ExactRemoval):
        small, _ = method.apply(teacher(), subject.domain, timeout=subject.timeout, seed=seed, progress=quiet)
        return Student(small, ())
    assert cell.size and cell.neurons and cell.recipe
    if method:
        inputs = bench.usage.sampler(
            np.random.default_rng([seed, 3]), cell.recipe.samples or ABSTRACTION_ROWS
        )
        made = abstract_network(
            teacher(), inputs, neurons=cell.neurons, method=method, decision=subject.decision, seed=seed
        )
        return Student(made.network, ())
    if cell.method == "shrink":
        job = _job(subject, bench, cell.recipe.training_steps or DEFAULT_STEPS, seed)
        return Student(attempt(job, cell.size, 1, Clock(None)).proof.file.network, ())
    return _distiller(subject, cell.size, cell.recipe).train(seed)


@lru_cache(maxsize=4)
def _distiller(subject: StudySubject, size: Size, recipe: Recipe) -> Distiller:
    bench = bench_of(subject)
    return Distiller(bench.original, bench.usage, subject.decision, size, recipe)


def _job(subject: StudySubject, bench: Bench, steps: int, seed: int) -> Job:
    original = bench.original
    properties = tuple(
        output_property(name, bind(query, original.source, arithmetic="real"), original)
        for name, query in subject.properties.items()
    )
    goal = OutputSafety(properties=properties, original=original, usage=bench.usage, seed=seed)
    return Job(
        original=original, goals=(goal,), usage=bench.usage, decision=subject.decision, steps=steps, seed=seed
    )


def _verified(subject: StudySubject, file: Runnable, query: Query) -> dict[str, Any]:
    started = time.perf_counter()
    problem, method = bind(query, file, arithmetic="real"), method_of(subject.verifier)
    found = settle(problem, 0, subject.timeout, 1, subject.branches, solver=method.solve)
    return answer_record(found) | {"wall_seconds": time.perf_counter() - started}
