"""How far two networks can differ."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.analysis.comparison.agreement import Agreement, agreement
from preshrunk.analysis.comparison.distance import Distance, distance, require_comparable
from preshrunk.api.data_sources import DomainSource, SampleSource, open_valid_range
from preshrunk.api.options import DEFAULT_TIMEOUT, checked
from preshrunk.api.originals import ModelSource, decision_of, open_model
from preshrunk.data.original import Original
from preshrunk.data.regions import Balls, Region, ValidRange
from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.runnable import model_of, notes_of, run_on
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.verifier.allowance import Allowance
from preshrunk.verifier.methods import load_verifier


@dataclass(frozen=True, kw_only=True)
class Comparison(Distance):
    outputs: tuple[tuple[float, ...], tuple[float, ...]]
    """Each network's outputs at `inputs`."""
    agreement: Agreement | None
    """None where the outputs are values."""
    valid_range: ValidRange | None
    """What the neighbourhoods of real inputs were kept to."""
    seconds: float
    notes: tuple[str, ...]


@checked
def compare(
    a: ModelSource,
    b: ModelSource,
    domain: DomainSource | None = None,
    *,
    inputs: SampleSource | None = None,
    epsilon: float | None = None,
    valid_range: tuple[ArrayLike, ArrayLike] | None = None,
    first: int | None = None,
    decision: str | None = None,
    tolerance: float | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Comparison:
    """The largest absolute difference of any output: `observed`, and `proved` over the reals.

    The region is `domain`, or else the valid inputs within `epsilon` of `inputs`, as in `radius`. With a
    `decision` or a final Softmax, half of the time or more goes to proving where the decisions agree. Raises
    InputError for a file or an option that cannot be used.
    """
    is_around_inputs = inputs is not None and epsilon is not None
    if not is_around_inputs and (
        domain is None or any(x is not None for x in (inputs, epsilon, valid_range, first))
    ):
        raise InputError("say where to compare: give --domain alone, or --inputs with --epsilon.")
    source, boxes, samples = open_model(a, domain, inputs, threads)
    typical = samples.inputs[:1] if samples else np.mean(boxes[0].outer, axis=0, keepdims=True)
    sources = source, open_model(b, None, None, threads, lambda: typical).source
    ours, theirs = map(model_of, sources)
    require_comparable(ours, theirs)
    rule = decision_of(Original(source), decision, [domain])
    if rule and rule.is_plain and [len(group) for group in ours.softmax] not in ([], [ours.output_size]):
        raise InputError(
            "a decision cannot span outputs that are in different Softmaxes. Leave out --decision."
        )
    region: Region = boxes
    valid = None
    if samples and epsilon is not None:
        valid = open_valid_range(valid_range, domain and boxes, samples.inputs)
        region = Balls(samples.inputs[:first], epsilon, valid)

    load_verifier(announce, inputs=ours.input_size)
    deadline, agreed = Deadline(timeout), None
    for_distance = timeout and timeout / (2 if rule else 1)
    found = distance(*sources, region, Allowance(for_distance, None, threads, seed, progress), tolerance)
    if rule:
        rest = Allowance(deadline.timeout, None, threads, seed, progress)
        agreed = agreement(*sources, region, rule, rest)
    before, after = (tuple(run_on(source, np.array([found.inputs]))[0].tolist()) for source in sources)
    return Comparison(
        **vars(found),
        outputs=(before, after),
        agreement=agreed,
        valid_range=valid,
        seconds=deadline.seconds,
        notes=notes_of(*sources)
        + tuple(f"Nothing can be proved of {s.name}: {s.reason}" for s in sources if isinstance(s, BlackBox)),
    )
