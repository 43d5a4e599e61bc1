"""A network that you have, as C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from preshrunk.api.deciding import Answer
from preshrunk.api.options import checked
from preshrunk.api.outputs import check_outputs
from preshrunk.api.sources import NetworkSource, QuerySource, open_network, path_of
from preshrunk.api.specs import requirements_in, signals_of, specs_of
from preshrunk.api.verify import verify
from preshrunk.formats.c.bundle import CBundle, companions
from preshrunk.formats.c.header import Interface
from preshrunk.formats.c.spelling import DEFAULT_NAME, check_name
from preshrunk.formats.files import PathLike, write_atomically
from preshrunk.formats.networks import NetworkFile, as_file
from preshrunk.formats.runnable import network_of
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import InputError, about
from preshrunk.model.footprint import Footprint
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.readable import Readable
from preshrunk.model.signals import Signals
from preshrunk.problem.binding import claim
from preshrunk.problem.regions import proved_region

_MARK, _MARK_WITHIN = b"written by preshrunk", 1000
_UNPROVED = (
    "No property was given, so the header claims no proof. `preshrunk check` and `preshrunk verify` take "
    "the C file as NET."
)


@dataclass(frozen=True, kw_only=True)
class Export(Readable):
    """It is true if the C was written, which it is unless a property could not be proved of it."""

    files: tuple[Path, ...]
    footprint: Footprint
    answers: dict[str, Answer] = field(repr=False)
    """Each property's verdict on the C."""
    notes: tuple[str, ...]

    @property
    def summary(self) -> str:
        if unproved := [name for name, answer in self.answers.items() if not answer.is_proved]:
            return f"NOT PROVED of the C: {', '.join(unproved)}. Nothing was written."
        proved = f" It is proved to meet {', '.join(self.answers)}." * bool(self.answers)
        return f"Wrote {', '.join(map(str, self.files))} ({self.footprint.in_words}).{proved}"

    def __bool__(self) -> bool:
        return bool(self.files)


@checked
def export(
    network: NetworkSource,
    output: PathLike,
    specs: QuerySource | Sequence[QuerySource] = (),
    *,
    name: str = DEFAULT_NAME,
    timeout: float | None = None,
    threads: int | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Export:
    """Write the network as the C99 file `output`, with a header and a test program beside it.

    The C has `NAME_run`, and computes in float32, or in integers if the network is one that `shrink` made so.
    Any `specs` are first proved of that very C, and their regions become its proved domain. Raises InputError
    for a file or an option that cannot be used, and for a network whose C no proof would cover.
    """
    check_name(name)
    specs = specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]
    path, clock = Path(output), Deadline(timeout)
    check_outputs([path, *companions(path)], [network, *specs])
    for other in companions(path):
        _refuse_to_replace(other)
    source = open_network(network)
    file = source if isinstance(source, NetworkFile) else as_file(network_of(source))
    with about(path_of(network)):
        bundle = CBundle.of(file, name, path)
    # A requirements file with no [require] only names the signals.
    claims = [spec for spec in specs if not (found := requirements_in(spec)) or found.statements]
    answers, regions = {}, []
    for label, query, place, _ in specs_of(claims, bundle.file):
        sources = [bundle.file] * max(len(query.networks), 1)
        problem = claim(query, *sources, arithmetic="float32", place=place)
        answers[label] = verify(
            bundle.file,
            query,
            arithmetic="float32",
            timeout=clock.timeout,
            threads=threads,
            progress=progress,
            announce=announce,
        )
        regions.append(proved_region(label, problem, answers[label].slack))
    contents = {}
    if all(answer.is_proved for answer in answers.values()):
        signals = signals_of(specs, file) or Signals.numbered(
            file.network.input_size, file.network.output_size
        )
        about_what = f"every {bundle.source.arithmetic} run of this C"
        with about(path_of(network)):
            contents = bundle.contents(Interface(signals, tuple(regions), about_what))
    for target, content in contents.items():
        write_atomically(target, content)
    notes = (*file.notes, *_what_changes(file), *[_UNPROVED] * (not answers))
    return Export(files=tuple(reversed(contents)), footprint=bundle.footprint, answers=answers, notes=notes)


def _refuse_to_replace(path: Path) -> None:
    """Only the C file was named as the output, so a file beside it must be one that an export wrote."""
    if path.is_file():
        with path.open("rb") as file:
            if _MARK not in file.read(_MARK_WITHIN):
                raise InputError("this file would be overwritten. Move it, or choose another output.", path)


def _what_changes(file: NetworkFile) -> list[str]:
    network = file.network
    wide = "The network computes in float64, and the C in float32, with each weight rounded to that."
    labels = "The C gives the numeric outputs only, and not the labels that follow from them."
    return [wide] * (network.dtype == "float64" and not file.integers) + [labels] * bool(network.derived)
