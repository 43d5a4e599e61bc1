"""Training a student of any shape to follow its teacher, in the usual way."""

from collections.abc import Mapping, Sequence

import numpy as np

from preshrunk.data.costs import SMALL_BATCH, affordable_rows
from preshrunk.data.original import Original
from preshrunk.data.sampling import Sampler, mixes
from preshrunk.model.arrays import Floats
from preshrunk.model.deadline import Hurry
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.training.imitation import Imitation, TransferSet
from preshrunk.training.loop import Objective, Trainer, no_hurry
from preshrunk.training.losses import SOFT, loss_for
from preshrunk.training.signs import Signs
from preshrunk.training.trainable import Trainable
from preshrunk.training.tuning import LEAST_TUNING_RATE, MOST_TUNING_RATE, RATE_PER_SQUARED_ERROR


def tuning_rate(relative_error: float) -> float:
    """The learning rate for a student that is trained already. Long steps would undo one that is close."""
    return min(max(RATE_PER_SQUARED_ERROR * relative_error**2, LEAST_TUNING_RATE), MOST_TUNING_RATE)


def trainer_for(
    student: Network,
    imitation: Imitation,
    seed: int,
    also: Sequence[Objective] = (),
    signs: Mapping[int, Signs] | None = None,
) -> Trainer:
    """A trainer that takes the student towards the transfer set, and towards any other objectives."""
    inputs, _ = imitation.transfer.sample()
    return Trainer(
        Trainable(student, inputs, imitation.row_loss.output_units, signs), [imitation, *also], seed
    )


def fine_tune(
    student: Network,
    teacher: Original,
    inputs: Floats | Sampler,
    decision: Decision | None,
    steps: int,
    seed: int = 0,
    *,
    rate: float,
    hurry: Hurry = no_hurry,
    progress: Progress = quiet,
) -> Network:
    """The student, trained to follow the teacher on the sampler or on mixes of the inputs."""
    sampler = inputs if callable(inputs) else mixes(inputs)
    rows = min(steps * SMALL_BATCH, affordable_rows(teacher))
    transfer = TransferSet.draw(teacher, sampler, rows, decision, np.random.default_rng(seed))
    loss = loss_for(transfer.sample()[1], decision, SOFT)
    trainer = trainer_for(student, Imitation(transfer, loss, SMALL_BATCH), seed)
    for done in trainer.train(steps, rate, hurry):
        progress("Distilling", done)
    return trainer.network()
