"""Where a proved property says something about a network's own inputs."""

from dataclasses import replace

from preshrunk.formats.c.header import ProvedRegion
from preshrunk.formats.runnable import model_of
from preshrunk.model.query import And, Box, Case
from preshrunk.model.verification import slack_in_words
from preshrunk.problem.binding import Problem


def proved_region(name: str, problem: Problem, slack: float | None) -> ProvedRegion:
    """A requirement has its file's ranges, two runs have the first one's region, and a loop has none."""
    stated, size = problem.stated, model_of(problem.sources[0]).input_size
    name += f": {stated.statement}" * bool(stated.statement)
    if problem.vacuous:
        return ProvedRegion(f"{name} (VACUOUS)")
    name += f" ({slack_in_words(slack)})" if slack else ""
    if type(problem) is not Problem:
        return ProvedRegion(name)
    if stated.ranges:
        whole = replace(stated, input_size=size, cases=(Case(stated.ranges, And(())),), networks=())
        problem = replace(problem, stated=whole, sources=problem.sources[:1])

    def own(box: Box) -> Box:
        strict = (frozenset(i for i in ends if i < size) for ends in (box.open_lower, box.open_upper))
        first = Box(box.lower[:size], box.upper[:size], next(strict), next(strict))
        return replace(first, discrete=tuple(grid for grid in box.discrete if grid.index < size))

    return ProvedRegion(name, tuple(dict.fromkeys(own(case.box) for case in problem.as_read.cases)))
