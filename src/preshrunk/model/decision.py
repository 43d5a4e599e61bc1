"""How a network's outputs become a decision."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.ending import Ending
from preshrunk.model.errors import InputError
from preshrunk.model.network import Signature

_FORM = re.compile(r"(argmax|argmin)(?::([0-9]{1,9}(?:,[0-9]{1,9})*))?|threshold:(.+)")
VALUES = "values"
"""In place of a decision, it asks for none, where the network's ending would imply one."""


class Decision(str):
    """A rule, as it is written: `argmax`, `argmin`, either with heads as in `argmax:4,4`, or `threshold:0.5`.

    Each head makes a choice of its own. A threshold has one head, which chooses 1 above it and else 0.
    """

    sign: int
    """The factor that turns outputs into scores, of which the highest wins."""
    heads: tuple[int, ...]
    """How many outputs each head has. It is empty where one takes them all."""
    threshold: float | None

    def __new__(cls, text: str) -> Self:
        form, threshold = _FORM.fullmatch(str(text).replace(" ", "")), None
        with suppress(ValueError):
            threshold = float(form[3]) if form and form[3] else None
        if not (form and (form[1] or (threshold is not None and math.isfinite(threshold)))):
            raise InputError(
                f"the decision must be argmax or argmin, either with heads as in argmax:4,4, a threshold as "
                f"in threshold:0.5, or {VALUES}. It cannot be {text!r}."
            )
        self = super().__new__(cls, form[0])
        self.sign, self.threshold = -1 if form[1] == "argmin" else 1, threshold
        self.heads = tuple(map(int, form[2].split(","))) if form[2] and "," in form[2] else ()
        self._size = sum(map(int, form[2].split(","))) if form[2] else None
        return self

    _size: int | None
    _names: tuple[str, ...] = ()
    is_implied = False
    """Whether it comes from a classifier's ending, and not from the user."""

    def named(self, outputs: Sequence[str]) -> Self:
        """The same rule, whose choices go by these names of the outputs."""
        other = type(self)(self)
        other._names, other.is_implied = tuple(outputs), self.is_implied
        return other

    @property
    def is_plain(self) -> bool:
        """Whether it is one choice among all outputs."""
        return not self.heads and self.threshold is None

    def plain(self, purpose: str) -> Self:
        if not self.is_plain:
            raise InputError(f"{purpose} is about one choice among all outputs, and the decision is {self}.")
        return self

    def check(self, outputs: int) -> Self:
        """Raise InputError unless it suits that many outputs."""
        if self.threshold is not None and outputs > 1:
            raise InputError(f"a threshold decides a single output, and the network has {outputs}.")
        if self.threshold is None and outputs == 1:
            raise InputError(
                f"{self} of a network's only output is always 0. Give threshold:T, or no decision."
            )
        if self._size not in (None, outputs) or min(self.heads, default=2) < 2:
            raise InputError(f"the heads of {self} must have 2 outputs or more each, and {outputs} in all.")
        return self

    def scores(self, outputs: Any) -> list[Any]:
        """For each head, [batch, choices], from [batch, outputs] in NumPy or JAX."""
        if self.threshold is not None:
            return [(outputs - self.threshold) * np.array([0, 1], np.float32)]
        ends = list(accumulate(self.heads or (outputs.shape[1],), initial=0))
        return [self.sign * outputs[:, start:end] for start, end in pairwise(ends)]

    def choices(self, outputs: Floats) -> Indices:
        """[batch, heads]: the output that wins in each head, or the side of a threshold.

        Ties go to the first.
        """
        firsts = accumulate(self.heads, initial=0)
        return np.column_stack(
            [s.argmax(axis=1) + first for s, first in zip(self.scores(outputs), firsts, strict=False)]
        )

    def of(self, outputs: Floats) -> Indices:
        """One number for each row, which with one head is its choice."""
        return self.choices(outputs) @ np.cumprod([1, *self.heads[:-1]])

    def name_of(self, choice: int) -> str:
        if self.threshold is None:
            return self._names[choice] if self._names else f"Y_{choice}"
        return f"{self._names[0] if self._names else 'Y_0'} {'>' if choice else '≤'} {self.threshold:g}"


ARGMAX = Decision("argmax")


def decision_for(model: Signature, ending: Ending, asked: str | None) -> Decision | None:
    """The rule asked for, or else the one that a classifier's outputs imply. None means values."""
    if asked is not None:
        if asked == "threshold" and ending.is_probability:
            asked = "threshold:0.5"
        return None if asked == VALUES else Decision(asked).check(model.output_size)
    if implied := _implied(model, ending):
        implied = Decision(implied)
        implied.is_implied = True
    return implied


def _implied(model: Signature, ending: Ending) -> Decision | None:
    everything = tuple(range(model.output_size))
    for choices in (output.choices for output in model.derived):
        if len(choices) == 1 and choices[0].columns == everything:
            return Decision(choices[0].decision)
    if model.softmax and sum(model.softmax, ()) == everything and min(map(len, model.softmax)) > 1:
        heads = ",".join(str(len(group)) for group in model.softmax)
        return Decision(f"argmax:{heads}") if len(model.softmax) > 1 else ARGMAX
    if ending.is_probability:
        return Decision("threshold:0.5") if model.output_size == 1 else ARGMAX
    return None
