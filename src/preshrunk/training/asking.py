"""Which inputs to have the original label. A slow one is asked where its answers teach most."""

from itertools import islice

import numpy as np

from preshrunk.data.costs import SMALL_BATCH
from preshrunk.data.original import Original
from preshrunk.data.sampling import Sampler
from preshrunk.data.scales import input_scale
from preshrunk.model.arrays import Floats
from preshrunk.model.clock import SECONDS_TO_COMPILE, Clock
from preshrunk.model.decision import Decision
from preshrunk.model.progress import Progress
from preshrunk.training.drafts import dense_student
from preshrunk.training.imitation import Imitation, TransferSet
from preshrunk.training.losses import SOFT, loss_for
from preshrunk.training.students import trainer_for
from preshrunk.training.tuning import (
    BORDER_SHARE,
    LEAST_INTEREST_IN_DECISIONS,
    LEAST_INTEREST_IN_VALUES,
    SHARE_ASKED_AT_RANDOM,
)

_SHARE_OF_THE_TIME, _SHARE_FOR_A_BLACK_BOX = 0.15, 0.4
_MOST_ROWS_TO_CHOOSE = 20_000  # more are drawn at random
_CANDIDATES_FOR_A_ROW = 16
_PILOT_WIDTHS, _PILOT_STEPS, _PILOT_RATE = (48, 24), 1000, 0.01
_FEWEST_ROWS_TO_CHOOSE, _NEIGHBOURS = 64, 2


def transfer_set(
    original: Original,
    sampler: Sampler,
    rows: int,
    decision: Decision | None,
    random: np.random.Generator,
    clock: Clock,
    progress: Progress,
) -> TransferSet:
    """That many answers, if there is time.

    Where they are few, the first part trains a pilot student, and the rest are asked for near its borders and
    its errors.
    """
    clock = clock.part(_SHARE_OF_THE_TIME if original.graph else _SHARE_FOR_A_BLACK_BOX)

    def ask(draw: Sampler, count: int, before: int) -> TransferSet:
        def time_is_up(done: int) -> bool:
            progress("Asking the original", (before + done) / rows)
            return clock.is_up()

        return TransferSet.draw(original, draw, count, decision, random, time_is_up)

    progress("Asking the original", 0)
    if not original.calls or not _FEWEST_ROWS_TO_CHOOSE <= rows <= _MOST_ROWS_TO_CHOOSE:
        return ask(sampler, rows, 0)
    first = ask(sampler, round(SHARE_ASKED_AT_RANDOM * rows), 0)
    if clock.is_up(SECONDS_TO_COMPILE):
        return first
    progress("Choosing what to ask the original", None)
    rest = rows - len(first.inputs)
    candidates = np.vstack([first.inputs, sampler(random, _CANDIDATES_FOR_A_ROW * rest)])
    interest = _interest(original, first, candidates, decision, int(random.integers(2**31)))
    chance = (LEAST_INTEREST_IN_DECISIONS if decision else LEAST_INTEREST_IN_VALUES) + interest / (
        interest.mean() or 1
    )
    chance = np.minimum(chance / chance.mean(), _CANDIDATES_FOR_A_ROW / 2)
    known = len(first.inputs)
    picked = known + random.choice(
        len(chance) - known, rest, replace=False, p=chance[known:] / chance[known:].sum()
    )
    waiting = iter(candidates[picked])
    second = ask(lambda _, count: np.array(list(islice(waiting, count))), rest, known)
    order = random.permutation(known + len(second.inputs))
    return TransferSet.of(
        np.vstack([first.inputs, second.inputs])[order],
        np.vstack([first.logits, second.logits])[order],
        decision,
    )


def _interest(
    original: Original, known: TransferSet, points: Floats, decision: Decision | None, seed: int
) -> Floats:
    """How much an answer at each point may teach: by the pilot's errors nearby, or by its borders."""
    from scipy.spatial import KDTree

    loss = loss_for(known.sample()[1], decision, SOFT)
    trainer = trainer_for(
        dense_student(original, _PILOT_WIDTHS, known, seed), Imitation(known, loss, SMALL_BATCH), seed
    )
    for _ in trainer.train(_PILOT_STEPS, _PILOT_RATE):
        pass
    guesses = trainer.network().logits(points)
    if decision:
        leads = np.min(
            [np.ptp(np.sort(scores)[:, -2:], axis=1) for scores in decision.scores(guesses)], axis=0
        )
        return np.exp(-leads / (np.quantile(leads, BORDER_SHARE) or 1))
    errors = np.linalg.norm((guesses[: len(known.inputs)] - known.logits) / loss.scale, axis=1)
    scale = input_scale(known.sample()[0])
    return errors[KDTree(known.inputs / scale).query(points / scale, _NEIGHBOURS, eps=1)[1]].mean(axis=1)
