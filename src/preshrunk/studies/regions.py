"""The picture of an original's and a student's decision regions."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from preshrunk.formats.networks import decode_network, load_network
from preshrunk.formats.study_file import PlaneSettings
from preshrunk.model.errors import InputError
from preshrunk.report.pictures import comparison
from preshrunk.report.planes import Plane, PolarPlane
from preshrunk.studies.cells import Subject
from preshrunk.studies.running import bench_of


def plane_of(settings: PlaneSettings | None, subject: Subject) -> Plane | None:
    if settings is None:
        return None
    size, limits = decode_network(subject.content, subject.name).network.input_size, np.array(settings.limits)
    if max(settings.axes) >= size or len(set(settings.axes)) < 2 or len(settings.through) not in (0, size):
        raise InputError(
            f"[plane] needs two different axes, and a point, of the {size} inputs of {subject.name}."
        )
    if not len(limits) or (limits[:, 0] >= limits[:, 1]).any():
        raise InputError("[plane] needs limits for both axes, the lower first, such as [[-1, 1], [-1, 1]].")
    directions = (np.arange(size) == np.array(settings.axes)[:, None]).astype(float)
    origin = np.array(settings.through or 0.0) * (1 - directions.sum(axis=0))
    if not settings.polar:
        return Plane(origin, directions, limits, (f"X_{settings.axes[0]}", f"X_{settings.axes[1]}"), "")
    reach, turn = np.ptp(limits, axis=1)
    centre = origin + np.array([limits[0, 0], limits[1].mean()]) @ directions
    steps = directions * np.array([[1], [turn / (2 * np.pi)]])
    return PolarPlane(centre, steps, np.array([[-reach, reach]] * 2), ("Downrange", "Crossrange"), "")


def regions_figure(subject: Subject, student: Path, plane: Plane | None) -> Figure:
    bench, small = bench_of(subject), load_network(student).network
    figure, caption = comparison(bench.original.network, small, bench.usage.choosing, subject.decision, plane)
    figure.suptitle(f"{caption.strip()} The student is {student.name}.", fontsize="small", wrap=True)
    return figure
