"""The oversized XOR network of the thesis's first experiment."""

import numpy as np

from preshrunk.data.costs import SMALL_BATCH
from preshrunk.data.original import Original
from preshrunk.model.decision import ARGMAX
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress
from preshrunk.training.drafts import dense_student
from preshrunk.training.imitation import Imitation, TransferSet
from preshrunk.training.losses import SHARP, loss_for
from preshrunk.training.students import trainer_for

_TEACHER_WIDTHS = (300,) * 6
_TEACHER_SAMPLES = 4096
_TEACHER_STEPS = 600
_TEACHER_RATE = 0.001


def xor_teacher(seed: int, progress: Progress) -> Network:
    inputs = np.random.default_rng(seed).uniform(-0.5, 0.5, (_TEACHER_SAMPLES, 2))
    equal_signs = np.sign(inputs.prod(axis=1))
    data = TransferSet(inputs, np.outer(equal_signs, [-1, 1]), np.ones(len(inputs)))
    shape = Network.dense([np.zeros((2, 2))], [np.zeros(2)])
    untrained = dense_student(Original(shape), _TEACHER_WIDTHS, data, seed)
    loss = loss_for(data.sample()[1], ARGMAX, SHARP)
    trainer = trainer_for(untrained, Imitation(data, loss, SMALL_BATCH), seed)
    for done in trainer.train(_TEACHER_STEPS, _TEACHER_RATE):
        progress("Training the XOR teacher", done)
    return trainer.network()
