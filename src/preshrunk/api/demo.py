"""The main job on a built-in example."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from preshrunk.api.options import checked
from preshrunk.api.shrink import shrink
from preshrunk.formats.files import PathLike, check_writable, write_atomically
from preshrunk.formats.networks import encode_network
from preshrunk.model.decision import ARGMAX
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.shrinking.result import Shrunk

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


@checked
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
    check_writable(Path(output))
    from preshrunk.training.xor import xor_teacher  # `--help` should not wait for JAX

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
        decision=ARGMAX,
        hidden=_STUDENT_WIDTHS,
        training_steps=_STUDENT_STEPS,
        distance_timeout=0,  # a moment proves nothing about so wide a teacher
        threads=threads,
        seed=seed,
        progress=progress,
        announce=announce,
    )
