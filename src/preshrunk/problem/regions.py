"""Where a proved property says something about a network's own inputs."""

from preshrunk.formats.c.header import ProvedRegion
from preshrunk.formats.runnable import model_of
from preshrunk.model.query import Box
from preshrunk.problem.binding import Problem


def proved_region(name: str, problem: Problem) -> ProvedRegion:
    """A property of two runs has the region of the first, and that of a closed loop has none."""
    if problem.vacuous:
        return ProvedRegion(f"{name} (VACUOUS)")
    if type(problem) is not Problem:
        return ProvedRegion(name)
    size = model_of(problem.sources[0]).input_size

    def own(box: Box) -> Box:
        strict = (
            frozenset(index for index in ends if index < size) for ends in (box.open_lower, box.open_upper)
        )
        return Box(box.lower[:size], box.upper[:size], *strict)

    return ProvedRegion(name, tuple(dict.fromkeys(own(case.box) for case in problem.as_read.cases)))
