"""The main job on a built-in example."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from preshrunk.api.checks import check_limits
from preshrunk.api.shrink import shrink
from preshrunk.formats.files import PathLike, check_writable, write_atomically
from preshrunk.formats.networks import encode_network
from preshrunk.model.decision import Decision
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.shrinking.result import Shrunk
from preshrunk.training.costs import SMALL_BATCH
from preshrunk.training.drafts import dense_student
from preshrunk.training.imitation import Imitation, TransferSet
from preshrunk.training.losses import SHARP, loss_for
from preshrunk.training.students import trainer_for

_TEACHER_WIDTHS = (300,) * 6
_TEACHER_SAMPLES = 4096
_TEACHER_STEPS = 600
_TEACHER_RATE = 0.001
_STUDENT_WIDTHS = (10, 10)
_STUDENT_STEPS = 8000

_DECLARATIONS = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
_DOMAIN = f"""; Where the network is used.
{_DECLARATIONS}(assert (and (>= X_0 -0.5) (<= X_0 0.5) (>= X_1 -0.5) (<= X_1 0.5)))
"""
_PROPERTY = f"""; Unsafe: both inputs are clearly positive, and yet class 1 (equal signs) does not win.
{_DECLARATIONS}(assert (and (>= X_0 0.2) (<= X_0 1.0) (>= X_1 0.2) (<= X_1 1.0)))
(assert (>= Y_0 Y_1))
"""


def demo(
    output: PathLike = "preshrunk-demo",
    *,
    threads: int | None = None,
    seed: int = 0,
    progress: Progress = quiet,
    announce: Callable[[str], None] = log_warning,
) -> Shrunk:
    """Train an oversized network on XOR, shrink it, and prove a property on the small one.

    The teacher, its domain and the property stay in a subfolder of `output`, for trying other commands.
    """
    check_limits(threads=threads, seed=seed)
    check_writable(Path(output))
    teacher = encode_network(xor_teacher(seed, progress))
    # Named by its content, so that another seed never replaces the teacher of an earlier result.
    example = Path(output, f"xor-{hashlib.sha256(teacher).hexdigest()[:8]}")
    files = {"xor.onnx": teacher, "equal_signs.vnnlib": _PROPERTY.encode(), "domain.vnnlib": _DOMAIN.encode()}
    for name, content in files.items():
        if not (example / name).exists():
            write_atomically(example / name, content)
    network, spec, domain = (example / name for name in files)
    return shrink(
        network,
        spec,
        output,
        domain=domain,
        decision=Decision.ARGMAX,
        hidden=_STUDENT_WIDTHS,
        training_steps=_STUDENT_STEPS,
        distance_timeout=0,  # a moment proves nothing about so wide a teacher
        threads=threads,
        seed=seed,
        progress=progress,
        announce=announce,
    )


def xor_teacher(seed: int, progress: Progress) -> Network:
    inputs = np.random.default_rng(seed).uniform(-0.5, 0.5, (_TEACHER_SAMPLES, 2))
    equal_signs = np.sign(inputs.prod(axis=1))
    data = TransferSet(inputs, np.outer(equal_signs, [-1, 1]), np.ones(len(inputs)))
    shape = Network.dense([np.zeros((2, 2))], [np.zeros(2)])
    untrained = dense_student(shape, _TEACHER_WIDTHS, data, seed)
    loss = loss_for(data.sample()[1], Decision.ARGMAX, SHARP)
    trainer = trainer_for(untrained, Imitation(data, loss, SMALL_BATCH), seed)
    for done in trainer.train(_TEACHER_STEPS, _TEACHER_RATE):
        progress("Training the XOR teacher", done)
    return trainer.network()
