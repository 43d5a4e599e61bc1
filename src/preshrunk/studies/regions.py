"""The picture of an original's and a student's decision regions."""

from pathlib import Path

import numpy as np

from preshrunk.formats.networks import load_network
from preshrunk.formats.study_file import PlaneSettings
from preshrunk.model.errors import InputError
from preshrunk.report.comparison import SideBySide
from preshrunk.report.figures import encode_figure
from preshrunk.report.planes import AxisPlane, Plane, PolarPlane
from preshrunk.studies.cells import StudySubject
from preshrunk.studies.running import bench_of


def plane_of(settings: PlaneSettings | None, subject: StudySubject) -> Plane | None:
    if settings is None:
        return None
    size, limits = subject.input_size, np.array(settings.limits)
    if max(settings.axes) >= size or len(set(settings.axes)) < 2 or len(settings.through) not in (0, size):
        raise InputError(
            f"[plane] needs two different axes, and a point, of the {size} inputs of {subject.name}."
        )
    if not len(limits) or (limits[:, 0] >= limits[:, 1]).any():
        raise InputError("[plane] needs limits for both axes, the lower first, such as [[-1, 1], [-1, 1]].")
    plane = AxisPlane.through(np.array(settings.through or [0.0] * size), settings.axes, limits)
    return _as_polar(plane) if settings.polar else plane


def _as_polar(plane: Plane) -> Plane:
    """The first axis becomes the distance from the centre, and the second one full turn."""
    reach, turn = np.ptp(plane.limits, axis=1)
    centre = plane.origin + np.array([plane.limits[0, 0], plane.limits[1].mean()]) @ plane.directions
    steps = plane.directions * np.array([[1], [turn / (2 * np.pi)]])
    return PolarPlane(
        centre, steps, np.array([[-reach, reach]] * 2), ("Downrange", "Crossrange"), plane.caption
    )


def regions_picture(subject: StudySubject, student: Path, plane: Plane | None) -> bytes:
    bench, small = bench_of(subject), load_network(student).network
    figure, caption = SideBySide(bench.original, small, bench.usage.choosing, subject.decision).draw(plane)
    figure.suptitle(f"{caption} The student is {student.name}.", fontsize="small", wrap=True)
    return encode_figure(figure)
