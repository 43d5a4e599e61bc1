"""A grid of shrinking and verifying."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from preshrunk.api.options import checked
from preshrunk.api.sources import files_of
from preshrunk.api.study_plan import Planner
from preshrunk.formats.files import PathLike, check_writable, write_atomically
from preshrunk.formats.locks import lock
from preshrunk.formats.networks import encode_network
from preshrunk.formats.study_file import Sweep, read_study
from preshrunk.formats.study_folder import CellRecord, StudyFolder
from preshrunk.model.deadline import Deadline
from preshrunk.model.errors import about
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.model.readable import Readable
from preshrunk.model.threads import available_cores
from preshrunk.report.planes import Plane
from preshrunk.studies.cells import ORIGINAL, StudySubject
from preshrunk.studies.charts import charts
from preshrunk.studies.regions import plane_of, regions_picture
from preshrunk.studies.summary import Setting, grouped, settings_of, typical_student
from preshrunk.studies.table import rows_of
from preshrunk.studies.workers import Tasks, run_locally, run_on_cluster
from preshrunk.training.teachers import xor_teacher
from preshrunk.verifier.methods import load_verifier, method_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Studied(Readable):
    rows: tuple[CellRecord, ...] = field(repr=False)
    """The table: one for each cell and property."""
    settings: tuple[Setting, ...] = field(repr=False)
    """The students' rows, grouped over their seeds."""
    table: Path
    figures: tuple[Path, ...]
    cells: int
    """With one for each original. A cell that is in two sweeps counts once."""
    ran: int
    """The other cells had been finished before."""
    failed: int
    seconds: float


@checked
def study(
    file: PathLike,
    output: PathLike,
    *,
    files: PathLike | None = None,
    scheduler: str | None = None,
    threads: int | None = None,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Studied:
    """Run a study's cells, except those that the folder `output` holds, and write its table and figures.

    Paths in the study start at `files`, or else beside it. Cells run on `threads` local cores, or on the Dask
    cluster of `scheduler`. Raises InputError for a file or an option that cannot be used. A cell that fails
    raises nothing, and is a row with its reason.
    """
    clock = Deadline(None)
    check_writable(Path(output))
    stated = read_study(file)
    planner = Planner(Path(file), Path(files or Path(file).parent), lambda: _xor(Path(output), progress))
    plan = {sweep.name: planner.cells(sweep) for sweep in stated.sweeps}
    tasks = {cell.key(subject): (subject, cell) for cells in plan.values() for subject, cell in cells}
    with about(file):
        planes = {subject: plane_of(stated.plane, subject) for subject in {s for s, _ in tasks.values()}}

    folder = StudyFolder(Path(output), list(files_of([file, *planner.inputs])))
    with lock(folder.path):
        records = _resume(folder, tasks, announce)
        left = {key: task for key, task in tasks.items() if key not in records}
        records |= _run(left, folder, scheduler, threads, progress, announce)
        rows = tuple(
            row for name, cells in plan.items() for task in cells for row in rows_of(name, *task, records)
        )
        table = folder.write_table(rows)
        progress("Drawing", None)
        settings = tuple(setting for sweep in stated.sweeps for setting in _settings(sweep, rows))
        figures = _draw(settings, folder, tasks, planes)
    return Studied(
        rows=rows,
        settings=settings,
        table=table,
        figures=figures,
        cells=len(tasks),
        ran=len(left),
        failed=sum(record["status"] != "done" for record in records.values()),
        seconds=clock.seconds,
    )


def _resume(folder: StudyFolder, tasks: Tasks, announce: Callable[[str], None]) -> dict[str, CellRecord]:
    records = {key: record for key in tasks if (record := folder.finished(key))}
    earlier = folder.begin(tasks)
    if earlier is not None and earlier != tasks.keys():
        announce(
            f"The study or its files have changed: {len(tasks.keys() - earlier):,} cells are new, and "
            f"{len(earlier - tasks.keys()):,} are no longer in it. Their files stay in the folder."
        )
    if records:
        announce(f"{len(records):,} of {len(tasks):,} cells are finished already.")
    return records


def _run(
    tasks: Tasks,
    folder: StudyFolder,
    scheduler: str | None,
    threads: int | None,
    progress: Progress,
    announce: Callable[[str], None],
) -> dict[str, CellRecord]:
    if not tasks:
        return {}
    if not scheduler:
        for subject in {subject for subject, _ in tasks.values()}:  # or each worker would compile the kernels
            load_verifier(announce, method_of(subject.verifier), subject.input_size)
    progress(f"Running {len(tasks):,} cells", 0)
    outcomes = (
        run_on_cluster(tasks, scheduler) if scheduler else run_locally(tasks, threads or available_cores())
    )
    records: dict[str, CellRecord] = {}
    with closing(
        outcomes
    ):  # or the workers would outlive an interrupt at a prompt, which keeps its traceback
        for key, (record, network, is_final) in outcomes:
            records[key] = folder.store(key, record, network) if is_final else record
            progress(f"Finished {len(records):,} of {len(tasks):,} cells", len(records) / len(tasks))
    return records


def _settings(sweep: Sweep, rows: Sequence[CellRecord]) -> Sequence[Setting]:
    varying = [key for key, values in sweep.axes.items() if len(values) > 1 and key != "seed"]
    students = (row for row in rows if row["sweep"] == sweep.name and row["method"] != ORIGINAL)
    return settings_of(sweep.name, varying, students)


def _draw(
    settings: Sequence[Setting],
    folder: StudyFolder,
    tasks: Tasks,
    planes: Mapping[StudySubject, Plane | None],
) -> tuple[Path, ...]:
    figures = charts(settings)
    for sweep, own in grouped(settings, lambda setting: setting.sweep).items():
        if typical := typical_student(own):
            subject, student = tasks[typical["cell"]][0], folder.path / typical["file"]
            figures[f"regions-{sweep}.png"] = regions_picture(subject, student, planes[subject])
    return tuple(folder.write(f"figures/{name}", content) for name, content in figures.items())


def _xor(folder: Path, progress: Progress) -> Path:
    if not (path := folder / "networks" / "xor.onnx").exists():
        write_atomically(path, encode_network(xor_teacher(0, progress)))
    return path
