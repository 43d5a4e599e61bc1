"""How a network's outputs become a decision."""

from enum import StrEnum

from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network


class Decision(StrEnum):
    ARGMAX = "argmax"
    ARGMIN = "argmin"

    @staticmethod
    def named(name: str) -> "Decision":
        if name not in tuple(Decision):
            raise InputError(f"the decision must be argmax or argmin, not {name!r}.")
        return Decision(name)

    @property
    def sign(self) -> int:
        """The factor that turns outputs into scores, of which the highest wins."""
        return 1 if self is Decision.ARGMAX else -1

    def of(self, outputs: Floats) -> Indices:
        """The decision for each row of [batch, outputs]. A tie goes to the first."""
        return (self.sign * outputs).argmax(axis=1)


def decision_for(network: Network, asked: str | None) -> Decision | None:
    """The rule asked for, or else argmax where one Softmax covers all outputs. None means values."""
    if asked is None:
        is_classifier = [len(group) for group in network.softmax] == [network.output_size]
        return Decision.ARGMAX if is_classifier and network.output_size > 1 else None
    decision = Decision.named(asked)
    if network.output_size == 1:
        raise InputError(f"{asked} of a network's only output is always 0. Leave out --decision.")
    return decision
