"""Models that can be run but not read: any ONNX file, or a function in Python."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.network import DerivedOutput, Signature, Tensor
from preshrunk.model.readable import Readable
from preshrunk.model.size import ModelSize

if TYPE_CHECKING:
    from preshrunk.model.ending import Ending
    from preshrunk.model.image import Image

_TOLERANCE = 1e-4  # of a sum of probabilities
_SECONDS_WORTH_SHARING = 0.05  # of one part of a batch


@dataclass
class _Meter:
    rows: int = 0
    seconds: float = 0.0
    """Summed over all cores."""


@dataclass(frozen=True, eq=False, kw_only=True)
class BlackBox(Signature, Readable):
    """A model with no graph that the verifier can read. It can be sampled and attacked, but never proved."""

    name: str
    reason: str
    """Why there is no graph."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    softmax: tuple[tuple[int, ...], ...] = ()
    log_softmax: bool = False
    derived: tuple[DerivedOutput, ...] = field(default=(), repr=False)
    ending: "Ending" = field(repr=False)
    image: "Image | None" = field(default=None, repr=False)
    size: ModelSize = field(default_factory=ModelSize)
    path: Path | None = None
    sha256: str = ""
    threads: int = 1
    runner: Callable[[Sequence[Floats]], Iterable[Floats]] = field(repr=False)
    """From the parts of a batch to their outputs, on as many cores as there are parts."""
    meter: _Meter = field(default_factory=_Meter, repr=False)

    @property
    def seconds_each(self) -> float:
        """What one input has taken so far, on one core."""
        return self.meter.seconds / max(self.meter.rows, 1)

    def run(self, inputs: ArrayLike) -> Floats:
        """[n, input_size] to [n, output_size]. Raises InputError unless all outputs are finite."""
        rows, started = self.as_rows(inputs), time.perf_counter()
        if not len(rows):
            return np.empty((0, self.output_size))
        parts = int(
            np.clip(len(rows) * self.seconds_each / _SECONDS_WORTH_SHARING, 1, min(self.threads, len(rows)))
        )
        outputs = np.vstack(list(self.runner(np.array_split(rows, parts))))
        self.meter.rows += len(rows)
        self.meter.seconds += parts * (time.perf_counter() - started)
        if outputs.shape != (len(rows), self.output_size):
            raise InputError(
                f"for {len(rows)} inputs it gave outputs of the shape {list(outputs.shape)}, and not "
                f"[{len(rows)}, {self.output_size}].",
                self.name,
            )
        for row in np.flatnonzero(~np.isfinite(outputs).all(axis=1))[:1]:
            at = np.array2string(rows[row], separator=", ", threshold=16, max_line_width=999)
            raise InputError(f"it gives a NaN or an infinite value at the input {at}.", self.name)
        return outputs

    def probed(self, points: Floats) -> "BlackBox":
        """The model with a Softmax on each output that gives probabilities at these typical inputs.

        From here on, `seconds_each` leaves out what the first calls spent on starting up.
        """
        self.run(points[:2])
        self.meter.rows, self.meter.seconds = 0, 0.0
        outputs, groups, start = self.run(points), [], 0
        for tensor in () if self.softmax or self.ending.is_squashed else self.outputs:
            for group in np.arange(start, start := start + tensor.size).reshape(
                -1, (tensor.fixed_shape or (1,))[-1]
            ):
                own = outputs[:, group]
                if (
                    len(group) > 1
                    and own.min() > -_TOLERANCE
                    and np.abs(own.sum(axis=1) - 1).max() < _TOLERANCE
                ):
                    groups.append(tuple(group.tolist()))
        return (
            replace(self, softmax=tuple(groups), ending=self.ending.plain(self.output_size))
            if groups
            else self
        )
