"""What a user calls a network's inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MOST_READINGS = 32


@dataclass(frozen=True)
class Signal:
    """One entry of the flat input or output. Both fields are the user's own text."""

    name: str
    unit: str = ""
    """A label, which is never converted."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def reading(self, *values: float) -> str:
        """With its value in one run, or in two. Each has the digits that a float32 needs."""
        shown = (
            repr(value) if float(np.float32(value)) != value else str(np.float32(value)) for value in values
        )
        change = " -> ".join(dict.fromkeys(text.removesuffix(".0") for text in shown))
        return f"{self.name} = {change} {self.unit}".rstrip()


@dataclass(frozen=True)
class Signals:
    """In the network's order."""

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]

    def by_name(self, inputs: Sequence[float], outputs: Sequence[float]) -> list[dict[str, dict[str, float]]]:
        """For each run that these flat values are of, its inputs and its outputs."""
        values = {"inputs": iter(inputs), "outputs": iter(outputs)}
        return [
            {
                kind: {signal.name: next(flat) for signal in getattr(self, kind)}
                for kind, flat in values.items()
            }
            for _ in range(len(inputs) // len(self.inputs))
        ]

    @staticmethod
    def numbered(inputs: int, outputs: int) -> "Signals":
        """The names that VNN-LIB gives them."""
        return Signals(
            tuple(Signal(f"X_{index}") for index in range(inputs)),
            tuple(Signal(f"Y_{index}") for index in range(outputs)),
        )


def readings(signals: Sequence[Signal], values: Sequence[float]) -> str:
    """The values of one run or of two, by name. Of a long list, those that differ come first."""
    runs = [values[index :: len(signals)] for index in range(len(signals))]
    chosen = sorted(
        sorted(range(len(signals)), key=lambda index: len(set(runs[index])) == 1)[:_MOST_READINGS]
    )
    rest = [f"and {len(signals) - len(chosen):,} more"] * (len(signals) > len(chosen))
    with np.errstate(over="ignore"):
        return ", ".join([signals[index].reading(*runs[index]) for index in chosen] + rest)


def plain_name(name: str) -> str:
    """For matching names that are spelt in different ways.

    No format can spell all, and TensorFlow adds :0.
    """
    return "".join(filter(str.isalnum, name.casefold().removesuffix(":0")))
