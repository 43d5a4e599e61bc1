"""Numbers and measurements in words, for several commands."""

import math
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from preshrunk.analysis.comparison import Distance, RegionDistance

VALUES_SHOWN = 16


def both_figures(result: Distance, unproved: str = "nothing in this time") -> Iterator[str]:
    yield f"  observed  {result.observed:.6g}, in output {result.output} at the input {values(result.inputs)}"
    if result.proved < math.inf:
        yield f"  proved    at most {at_most(result.proved)}, over the reals"
    elif unproved:
        yield f"  proved    {unproved}"
    if result.observed > 1.001 * result.proved:
        yield "  Rounding makes the files differ by more than they do over the reals."


def distance_lines(result: RegionDistance) -> Iterator[str]:
    yield f"The largest difference of any output, anywhere in {result.region}:"
    yield from both_figures(result, unproved="")


def at_most(bound: float, digits: int = 6) -> str:
    """Rounded up, so that the printed figure is an upper bound too."""
    return _rounded(bound, digits, ROUND_CEILING)


def at_least(bound: float, digits: int = 6) -> str:
    return _rounded(bound, digits, ROUND_FLOOR)


def values(flat: Sequence[float]) -> str:
    if len(flat) > VALUES_SHOWN:
        return f"(--json has its {len(flat):,} values)"
    return f"({', '.join(f'{value:.7g}' for value in flat)})"


def _rounded(bound: float, digits: int, rounding: str) -> str:
    if not math.isfinite(bound):
        return str(bound)
    return f"{float(Context(digits, rounding).create_decimal(bound)):.{digits}g}"
