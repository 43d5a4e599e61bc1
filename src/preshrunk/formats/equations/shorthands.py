"""Functions of the language that are written out in terms of others."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial, reduce

MAX_ACTIONS = 64

Enter = Callable[..., int]
"""Enters a number, or a call by its name and operands, and gives the entry."""


def _first_best(at_least: str, enter: Enter, scores: Sequence[int]) -> int:
    """The place of the best score, from 0. Of equal ones the first wins, as in ONNX."""
    result = enter(Fraction(len(scores) - 1))
    for place in reversed(range(len(scores) - 1)):
        wins = reduce(partial(enter, "and"), [enter(at_least, scores[place], s) for s in scores[place + 1 :]])
        result = enter("if", wins, enter(Fraction(place)), result)
    return result


def _sign(enter: Enter, values: Sequence[int]) -> int:
    zero = enter(Fraction(0))
    below = enter("if", enter("<", values[0], zero), enter(Fraction(-1)), zero)
    return enter("if", enter(">", values[0], zero), enter(Fraction(1)), below)


def _ceil(enter: Enter, values: Sequence[int]) -> int:
    zero = enter(Fraction(0))
    return enter("-", zero, enter("floor", enter("-", zero, values[0])))


def _pow(enter: Enter, values: Sequence[int]) -> int:
    return enter("exp", enter("*", values[1], enter("log", values[0])))


SHORTHANDS: dict[str, tuple[range, Callable[[Enter, Sequence[int]], int]]] = {
    "argmax": (range(2, MAX_ACTIONS + 1), partial(_first_best, ">=")),
    "argmin": (range(2, MAX_ACTIONS + 1), partial(_first_best, "<=")),
    "sign": (range(1, 2), _sign),
    "ceil": (range(1, 2), _ceil),
    "pow": (range(2, 3), _pow),
}
"""How many arguments each takes, and how it is written out."""
