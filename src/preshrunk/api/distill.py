"""Training a student, with no properties."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from preshrunk.api.data_sources import DomainSource, SampleSource
from preshrunk.api.options import checked
from preshrunk.api.originals import ModelSource, decision_of, open_model, original_of
from preshrunk.api.outputs import check_outputs, picture_format
from preshrunk.data.economy import Economy, measure_economy
from preshrunk.data.fidelity import Fidelity
from preshrunk.data.usage import usage_of
from preshrunk.formats.files import PathLike, write_atomically
from preshrunk.formats.networks import as_file, check_network_name, encode_network, save_network
from preshrunk.formats.runnable import notes_of
from preshrunk.model.clock import HIT_NOTE, Clock
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Signature
from preshrunk.model.progress import Progress, quiet
from preshrunk.model.readable import Readable
from preshrunk.model.size import ModelSize
from preshrunk.shrinking.bars import Bars
from preshrunk.training.recipe import Recipe, Score

_SECONDS_FOR_MEASURING = 1.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Distilled(Readable):
    """A student, and how it compares with the original. Every figure is measured, and none is proved."""

    network: Network = field(repr=False)
    """With its weights as they are in an ONNX file."""
    original: Network | None = field(repr=False)
    """None for a black box."""
    original_size: ModelSize
    recipe: Recipe
    measurements: Mapping[str, Fidelity]
    """By the inputs that they were measured on, which played no part in training or stopping."""
    economy: Economy
    curve: tuple[Score, ...] = field(repr=False)
    path: Path | None
    hit_time_limit: bool
    notes: tuple[str, ...]
    seconds: float

    @property
    def fidelity(self) -> Fidelity:
        """The main measurement: on the held-out rows if inputs were given, and otherwise on the domain."""
        return next(iter(self.measurements.values()))


@checked
def distill(
    network: ModelSource,
    output: PathLike | None = None,
    *,
    domain: DomainSource | None = None,
    inputs: SampleSource | None = None,
    decision: str | None = None,
    hidden: Sequence[int] | None = None,
    neurons: int | None = None,
    parameters: int | None = None,
    channels: Sequence[int] | None = None,
    within: float | None = None,
    calls: int | None = None,
    recipe: Recipe | None = None,
    curves: PathLike | None = None,
    timeout: float | None = None,
    seed: int = 0,
    progress: Progress = quiet,
) -> Distilled:
    """Train a student to follow `network` on `domain` or `inputs`, and write it to `output` if that is given.

    `network` is as in `shrink`. The size is `neurons`, `parameters`, or `hidden` widths after any
    convolutions of `channels`. `curves` is a picture file for the learning curves. Raises InputError for a
    file or an option that cannot be used, and for a run that diverges. Nothing is written then.
    """
    clock = Clock(timeout and max(0.0, timeout - _SECONDS_FOR_MEASURING))
    check_outputs([output, curves], [network, domain, inputs])
    check_network_name(output or "")
    kind = "" if curves is None else picture_format(curves)
    if domain is None and inputs is None:
        raise InputError(
            "say where the network is used, with --domain D.vnnlib (bounds on every input) or --inputs FILE."
        )
    source, boxes, samples = open_model(network, domain, inputs, None)
    original = original_of(source, calls, timeout)
    encode_network(original.skeleton)  # refuses outputs that no student can give

    # These load JAX, for which neither `--help` nor a bad file should wait.
    from preshrunk.training.distiller import Distiller
    from preshrunk.training.drafts import size_of

    rule = decision_of(original, decision, [domain])
    if not (size := size_of(original, neurons, parameters, hidden, channels)):
        raise InputError(
            "give a size: --neurons N, --parameters N, or --hidden A,B,... with perhaps --channels."
        )
    usage = usage_of(original, boxes, samples, seed)
    distiller = Distiller(original, usage, rule, size, recipe or Recipe())

    student = distiller.train(seed, progress, clock)
    progress("Measuring", None)
    file = as_file(student.network, output or "student.onnx")
    measurements = usage.measure(source, file, rule, timeout and timeout - clock.seconds, within)
    if not all(math.isfinite(each.largest_error) for each in measurements.values()):
        raise InputError("training diverged: the student's outputs are not finite.")
    if output is not None:
        save_network(student.network, output)
    if curves is not None:
        from preshrunk.report.curves import learning_curves

        write_atomically(curves, learning_curves(student.curve, kind))
    return Distilled(
        network=file.network,
        original=original.graph,
        original_size=original.size,
        recipe=distiller.recipe,
        measurements=measurements,
        economy=measure_economy(original, file.network, usage.choosing),
        curve=student.curve,
        path=None if output is None else Path(output),
        notes=notes_of(source)
        + _notes(distiller.recipe, original.signature, rule is not None)
        + ((f"{shortfall}.",) if (shortfall := Bars().judge(measurements)[1]) else ())
        + (HIT_NOTE,) * clock.hit,
        hit_time_limit=clock.hit,
        seconds=clock.seconds,
    )


def _notes(recipe: Recipe, teacher: Signature, decides: bool) -> tuple[str, ...]:
    if recipe.loss in ("soft", "hard"):
        return (
            f"The {recipe.loss} loss teaches decisions only. The outputs are not in the original's units.",
        )
    if not decides and teacher.output_size > 1:
        return ("The outputs were read as values. For agreement and accuracy, give --decision.",)
    return ()
