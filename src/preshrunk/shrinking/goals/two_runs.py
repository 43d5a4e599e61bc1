"""The goal of meeting properties that compare two runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from preshrunk.data.costs import affordable_probes
from preshrunk.data.original import Original
from preshrunk.data.pair_space import PairSpace
from preshrunk.data.usage import Usage, corners
from preshrunk.model.verification import Verdict, Verification
from preshrunk.problem.pairs import Violation
from preshrunk.shrinking.goals.goal import Goal, Property
from preshrunk.shrinking.limits import covers
from preshrunk.training.drafts import Draft
from preshrunk.training.imitation import TransferSet
from preshrunk.training.loop import Objective
from preshrunk.training.pairs import Demand, PairOrder, dense_row
from preshrunk.training.signs import Signs, Ways, blind_signs, chain_signs, is_dense_chain

_PROBED_ROWS = 1024


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoRunGoal(Goal):
    """An order that applies everywhere is built into a fresh dense student.

    All else is trained and proved.
    """

    properties: tuple[Property, ...]
    original: Original
    usage: Usage
    seed: int

    @property
    def suits_abstraction(self) -> bool:  # type: ignore[override]
        return not self._orders

    def signs(self, draft: Draft) -> dict[int, Signs]:
        if not self._orders:
            return {}
        if draft.is_trained or not is_dense_chain(draft.network):
            return blind_signs(draft.network, self._ways)
        return chain_signs(draft.network.hidden_widths, self._ways)

    def objective(self, transfer: TransferSet, steps: int) -> PairOrder | None:
        return self._objective(self._violations)

    def objective_for(self, draft: Draft, transfer: TransferSet, steps: int) -> PairOrder | None:
        is_built_in = not draft.is_trained and is_dense_chain(draft.network)
        return self._objective(
            [each for each in self._violations if not (is_built_in and each[1] in self._orders)]
        )

    def learn(self, objective: Objective, verifications: Sequence[Verification]) -> bool:
        assert isinstance(objective, PairOrder)
        learnt = []
        for owner, found in enumerate(verifications):
            point = found.counterexample or (found.closest if found.verdict is Verdict.UNKNOWN else None)
            if not found.is_proved:
                learnt.append(objective.learn_from(owner, np.array(point.inputs) if point else None))
        return any(learnt)

    @cached_property
    def _violations(self) -> list[tuple[int, Violation]]:
        numbered = ((owner, item) for owner, item in enumerate(self.properties) if not item.vacuous)
        return [(owner, each) for owner, item in numbered for each in item.problem.violations or ()]

    @cached_property
    def _orders(self) -> list[Violation]:
        """Those that say that an output, a probability or a decision never falls, wherever the network is
        used.
        """
        used, found = corners(self.usage.domain, self.usage.training), []
        for _, violation in self._violations:
            rise, (claim, *_) = violation.rise, violation.arguments[0]
            is_order = claim.moving is not None and not (rise.least or rise.strict or rise.sum.inputs)
            if is_order and (len(rise.sum.outputs) == 1 or violation.crossing) and covers(claim.first, used):
                found.append(violation)
        return found

    @cached_property
    def _ways(self) -> Ways:
        """Those that each of a student's scores may go."""
        signature, ending = self.original.signature, self.original.ending
        ways = np.ones((len(ending.squashes), signature.input_size, 2), bool)
        for claim in (claim for violation in self._orders for claim in violation.arguments[0]):
            for output, weight in claim.sum.outputs:
                # A probability rises if its logit does, and its rivals' fall.
                group = next((group for group in signature.softmax if output in group), (output,))
                for member in group:
                    rises = (weight * ending.scales[member] > 0) == (member == output)
                    ways[ending.reads[member], claim.moving, int(rises)] = False
        return ways

    def _objective(self, violations: Sequence[tuple[int, Violation]]) -> PairOrder | None:
        if not violations:
            return None
        signature, demands = self.original.signature, []
        inputs = self.usage.sampler(
            np.random.default_rng([self.seed, 5]), affordable_probes(self.original, _PROBED_ROWS)
        )
        outputs = self.original.outputs(inputs)
        for owner, violation in violations:
            rise = violation.rise
            widths = np.ptp(rise.first.outer, axis=0)
            own = abs(float(rise.least)) or float(np.abs(dense_row(rise.sum.inputs, len(widths))) @ widths)
            scale = own or float((outputs @ dense_row(rise.sum.outputs, signature.output_size)).std()) or 1.0
            demands.append(Demand(owner, rise, PairSpace(rise, "float32"), scale))
        return PairOrder(demands, signature)
