"""The three C files of a network: its source, its header and its known answers."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from preshrunk.formats.c.header import Interface, header_text
from preshrunk.formats.c.known_answers import known_answers_text
from preshrunk.formats.c.reader import source_of
from preshrunk.formats.c.source import CSource
from preshrunk.formats.networks import NetworkFile, decode_network
from preshrunk.model.arrays import Floats
from preshrunk.model.errors import InputError
from preshrunk.model.footprint import Footprint
from preshrunk.model.size import ModelSize


def companions(path: Path) -> tuple[Path, Path]:
    """The header and the test program of a C file."""
    if path.suffix != ".c" or not re.fullmatch(r"\w[\w .+-]*", path.stem):
        raise InputError(
            "a C file's name must end in .c, after only letters, digits, spaces and any of _.+-",
            path,
        )
    return path.with_suffix(".h"), path.with_name(f"{path.stem}_test.c")


@dataclass(frozen=True, eq=False)
class CBundle:
    source: CSource
    content: bytes
    file: NetworkFile
    """As read back from `content`, which is what a proof of the C must be about."""

    @staticmethod
    def of(network: NetworkFile, name: str, path: Path) -> "CBundle":
        if network.network.is_quantised and not network.integers:
            raise InputError(
                "it is quantised, and runtimes round such a file in their own ways, so no C is the same "
                "network. `shrink --arithmetic int8` makes an integer network whose C is."
            )
        source = source_of(network.integers or network.network, name)
        content = source.text().encode("ascii")
        return CBundle(source, content, decode_network(content, path))

    @property
    def footprint(self) -> Footprint:
        multiply_adds = ModelSize.of(self.file.network).multiply_adds or 0
        return Footprint(self.source.arithmetic, self.source.flash, self.source.ram, multiply_adds)

    def contents(self, interface: Interface, usual: Floats | None = None) -> dict[Path, bytes]:
        """Each file's bytes by its path. `usual` has rows that span the usual inputs."""
        (header, test), file = companions(self.file.path), self.file
        spanning = interface.corners.reshape(-1, file.network.input_size).astype(np.float64)
        spanning = spanning if usual is None else np.vstack([spanning, usual])
        lower, upper = (spanning.min(axis=0), spanning.max(axis=0)) if len(spanning) else _some_box(file)
        return {
            header: header_text(self.source, interface, file.integers).encode(),
            test: known_answers_text(file, self.source.name, header.name, lower, upper).encode(),
            file.path: self.content,
        }


def _some_box(file: NetworkFile) -> tuple[Floats, Floats]:
    """Where nothing is known of the inputs: the range of any conversion to integers, or else -1 to 1."""
    lower, upper = -np.ones(file.network.input_size), np.ones(file.network.input_size)
    if file.integers:
        conversion = file.integers.conversion
        read = conversion.scales != 0
        lower[conversion.order[read]] = conversion.origins[read]
        upper[conversion.order[read]] = conversion.origins[read] + conversion.top / conversion.scales[read]
    return lower, upper
