"""What a requirements file says."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from preshrunk.model.readable import Readable
from preshrunk.model.signals import Signal


@dataclass(frozen=True)
class Declaration:
    """One line of [inputs] or [outputs]."""

    name: str
    size: int | None = None
    """None for a single value, which takes no index."""
    unit: str = ""
    limits: tuple[Fraction, Fraction] = (Fraction(0), Fraction(0))
    is_whole: bool = False
    values: tuple[Fraction, ...] | None = None

    @property
    def signals(self) -> list[Signal]:
        indices = [""] if self.size is None else [f"[{index}]" for index in range(self.size)]
        return [Signal(self.name + index, self.unit) for index in indices]


@dataclass(frozen=True, eq=False)
class Requirements(Readable):
    """A requirements file, before it meets a network. It serves as a property and as a domain."""

    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    statements: Mapping[str, str]
    """What must hold, by each requirement's name."""
    decision: str | None = None
    path: Path | None = None

    @property
    def input_size(self) -> int:
        return sum(each.size or 1 for each in self.inputs)
