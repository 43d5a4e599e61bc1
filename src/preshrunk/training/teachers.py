"""The oversized networks of the built-in examples."""

from collections.abc import Sequence

import numpy as np

from preshrunk.data.costs import SMALL_BATCH
from preshrunk.data.original import Original
from preshrunk.data.sampling import uniform
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import ARGMAX, Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.model.query import Box
from preshrunk.training.drafts import dense_student
from preshrunk.training.imitation import Imitation, TransferSet
from preshrunk.training.losses import SHARP, loss_for
from preshrunk.training.students import trainer_for

_SAMPLES, _RATE = 4096, 0.001
_XOR_WIDTHS, _XOR_STEPS = (300,) * 6, 600
_VESSEL_WIDTHS, _VESSEL_STEPS = (128,) * 4, 600
_RADIUS, _NOISE = 100, 6  # mm, and MPa


def xor_teacher(seed: int, progress: Progress) -> Network:
    """That of the thesis's first experiment."""
    inputs = np.random.default_rng(seed).uniform(-0.5, 0.5, (_SAMPLES, 2))
    logits = np.outer(np.sign(inputs.prod(axis=1)), [-1, 1])
    return _fitted(inputs, logits, ARGMAX, _XOR_WIDTHS, _XOR_STEPS, seed, progress)


def vessel_teacher(domain: Box, seed: int, progress: Progress) -> Network:
    """It learns a pipe's peak stress from noisy simulated gauges, and so learns some of their noise."""
    random = np.random.default_rng(seed)
    pressure, wall, temperature, _ = (inputs := uniform([domain])(random, _SAMPLES)).T
    hoop, thermal = pressure / 10 * _RADIUS / wall, 0.15 * (temperature - 20) * np.sqrt(wall / 4)
    stress = np.sqrt(np.square(1.8 * hoop) + 1.8 * hoop * thermal + np.square(thermal))
    measured = stress + _NOISE * random.standard_normal(_SAMPLES)
    return _fitted(inputs, measured[:, None], None, _VESSEL_WIDTHS, _VESSEL_STEPS, seed, progress)


def _fitted(
    inputs: Floats,
    logits: Floats,
    decision: Decision | None,
    widths: Sequence[int],
    steps: int,
    seed: int,
    progress: Progress,
) -> Network:
    data = TransferSet(inputs, logits, np.ones(len(inputs)))
    shape = Network.dense([np.zeros((logits.shape[1], inputs.shape[1]))], [np.zeros(logits.shape[1])])
    untrained = dense_student(Original(shape), widths, data, seed)
    trainer = trainer_for(
        untrained, Imitation(data, loss_for(data.sample()[1], decision, SHARP), SMALL_BATCH), seed
    )
    for done in trainer.train(steps, _RATE):
        progress("Training the example's network", done)
    return trainer.network()
