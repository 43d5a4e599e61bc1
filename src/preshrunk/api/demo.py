"""The main job on a built-in example."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from preshrunk.api.options import checked
from preshrunk.api.shrink import shrink
from preshrunk.formats.files import PathLike, check_writable, write_atomically
from preshrunk.formats.networks import encode_network
from preshrunk.formats.requirements.document import parse_requirements
from preshrunk.formats.requirements.queries import applied_alone
from preshrunk.model.progress import Progress, log_warning, quiet
from preshrunk.shrinking.result import Shrunk

_STUDENT_WIDTHS, _STUDENT_STEPS = (16,), 4000
_REQUIREMENTS = """# A virtual sensor for the peak stress in a heated pipe.
version = 1

[inputs]
pressure = { range = [1, 50], unit = "bar" }
wall = { range = [2, 8], unit = "mm" }
temperature = { range = [20, 400], unit = "°C" }
supplier = { values = [0, 1, 2] }

[outputs]
stress = { unit = "MPa" }

[require]
plausible = "0 <= stress <= 520"
alarm = "if pressure >= 40 and wall <= 2.5 then stress >= 250"
load = "increasing(stress, pressure)"
blind = "ignores(stress, supplier)"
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
    """Train an oversized model of the stress in a pipe, shrink it, and prove its requirements on the C.

    The model and its requirements stay in a subfolder of `output`, for trying other commands.
    """
    check_writable(Path(output))
    from preshrunk.training.teachers import vessel_teacher  # `--help` should not wait for JAX

    teacher = encode_network(
        vessel_teacher(applied_alone(parse_requirements(_REQUIREMENTS)).domain, seed, progress)
    )
    # Named by its content, so that another seed never replaces the original of an earlier result.
    example = Path(output, f"pipe-{hashlib.sha256(teacher).hexdigest()[:8]}")
    files = {example / "pipe.onnx": teacher, example / "pipe.toml": _REQUIREMENTS.encode()}
    for path, content in files.items():
        if not path.exists():
            write_atomically(path, content)
    network, spec = files
    return shrink(
        network,
        spec,
        output,
        hidden=_STUDENT_WIDTHS,
        training_steps=_STUDENT_STEPS,
        original_timeout=1,
        distance_timeout=0,  # a moment proves nothing about so wide an original
        threads=threads,
        seed=seed,
        progress=progress,
        announce=announce,
    )
