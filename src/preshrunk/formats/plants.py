"""Plant files: equations, or one discrete step as a network."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from preshrunk.formats.equations import Equations, parse_equations
from preshrunk.formats.equations.reader import GIVEN
from preshrunk.formats.files import PathLike, decode_text, read_bytes, suffix_of
from preshrunk.formats.networks import NetworkFile, load_network
from preshrunk.model.errors import InputError, about
from preshrunk.model.network import Network

MAX_EQUATION_BYTES = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class EquationsFile(NetworkFile):
    """Equations whose step is a network. `run` evaluates them as they are written, in float64."""

    equations: Equations
    sensor: Network | None


@dataclass(frozen=True, eq=False)
class PlantFile:
    """A plant that is given as equations."""

    path: Path
    sha256: str
    text: str = field(repr=False)
    equations: Equations
    controllers: tuple[NetworkFile | None, ...]
    """Those among which it switches. None stands for the one that the command is given."""

    def as_network(self) -> EquationsFile | None:
        """Its step as a network, if it is one. Derivatives with no `substeps` get one Euler step."""
        with about(self.path):
            equations = parse_equations(self.text, 1) if self.equations.flowing else self.equations
            if not equations.unrolls:
                return None
            states, controls = len(equations.states), len(equations.controls)
            network = equations.step.network(state=states, control=controls)
            sensor = equations.sensor.network(state=states) if equations.sensor else None
        run = equations.step.run
        return EquationsFile(
            self.path, self.sha256, network, (), run, _no_float32, equations=equations, sensor=sensor
        )


def load_plant(path: PathLike) -> NetworkFile | PlantFile:
    """Read a plant: a network if its name ends in .onnx or .nnet, and otherwise TOML equations."""
    if suffix_of(path) in (".onnx", ".nnet"):
        return load_network(path)
    if suffix_of(path) == ".vnnlib":
        raise InputError("this is a property, where a plant belongs. Are the arguments swapped?", path)
    content = read_bytes(path, MAX_EQUATION_BYTES)
    with about(path):
        text = decode_text(content)
        equations = parse_equations(text)
    controllers = tuple(
        None if name == GIVEN else load_network(Path(path).parent / name) for name in equations.controllers
    )
    return PlantFile(Path(path), hashlib.sha256(content).hexdigest(), text, equations, controllers)


def _no_float32() -> NoReturn:
    raise InputError("a plant's equations are about the real numbers, and no runtime runs them in float32.")
