"""Plant files: one discrete step, from the state and the control to the next state."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from preshrunk.formats.equations import Equations, parse_equations
from preshrunk.formats.files import PathLike, decode_text, read_bytes, suffix_of
from preshrunk.formats.networks import NetworkFile, load_network
from preshrunk.model.errors import InputError, about
from preshrunk.model.network import Network

MAX_EQUATION_BYTES = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class EquationsFile(NetworkFile):
    """A plant that is given as equations. `run` evaluates them as they are written, in float64."""

    equations: Equations
    sensor: Network | None


def load_plant(path: PathLike) -> NetworkFile:
    """Read a plant: a network if its name ends in .onnx or .nnet, and otherwise TOML equations."""
    if suffix_of(path) in (".onnx", ".nnet"):
        return load_network(path)
    if suffix_of(path) == ".vnnlib":
        raise InputError("this is a property, where a plant belongs. Are the arguments swapped?", path)
    content = read_bytes(path, MAX_EQUATION_BYTES)
    with about(path):
        equations = parse_equations(decode_text(content))
        states, controls = len(equations.states), len(equations.controls)
        network = equations.step.network(state=states, control=controls)
        sensor = equations.sensor.network(state=states) if equations.sensor else None
    digest, run = hashlib.sha256(content).hexdigest(), equations.step.run
    return EquationsFile(
        Path(path), digest, network, (), run, _no_float32, equations=equations, sensor=sensor
    )


def _no_float32() -> NoReturn:
    raise InputError("a plant's equations are about the real numbers, and no runtime runs them in float32.")
