"""The goal of meeting one property that has products, powers or abs, or needs the values of a Softmax."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.network import Network
from preshrunk.problem.binding import bind
from preshrunk.problem.tail import tail_of
from preshrunk.shrinking.goals.safety import OutputSafety
from preshrunk.training.imitation import TransferSet
from preshrunk.training.safety import Safety
from preshrunk.training.tails import TailSafety

_FIXED_SPREAD = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class TailGoal(OutputSafety):
    """There is no nearest safe answer in closed form, so none of the original's is corrected."""

    def objective(self, transfer: TransferSet, steps: int) -> Safety | None:
        return TailSafety(self.regions, self.margins, self.is_gentle, self._tail) if self.regions else None

    def corrected(self, transfer: TransferSet) -> TransferSet:
        return transfer

    @cached_property
    def _tail(self) -> Network:
        skeleton = self.original.skeleton
        return tail_of(bind(self.properties[0].problem.stated, skeleton, arithmetic="real").network, skeleton)

    def _outputs(self, inputs: Floats) -> Floats:
        return self._tail.logits(np.hstack([inputs, self.original.logits(inputs)]))

    def _typical_outputs(self) -> Floats:
        """No student can move a term of the inputs alone. In tiny units, it is never the nearest way out."""
        stated, moves = self.properties[0].problem.stated, [True] * self.original.signature.output_size
        for term in stated.nonlinear:
            moves.append(any(moves[output] for output in term.outputs))
        return super()._typical_outputs() * np.where(moves, 1, _FIXED_SPREAD)
