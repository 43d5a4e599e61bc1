"""What a user calls a network's inputs and outputs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Signal:
    """One entry of the flat input or output. Both fields are the user's own text."""

    name: str
    unit: str = ""
    """A label, which is never converted."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def reading(self, value: float) -> str:
        return f"{self.name} = {value:.9g} {self.unit}".rstrip()


@dataclass(frozen=True)
class Signals:
    """In the network's order."""

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]

    @staticmethod
    def numbered(inputs: int, outputs: int) -> "Signals":
        """The names that VNN-LIB gives them."""
        return Signals(
            tuple(Signal(f"X_{index}") for index in range(inputs)),
            tuple(Signal(f"Y_{index}") for index in range(outputs)),
        )
