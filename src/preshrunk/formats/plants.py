"""Plant files: one discrete step, from the state and the control to the next state."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from preshrunk.formats.equations import Equations, parse_equations
from preshrunk.formats.files import PathLike, decode_text, read_bytes
from preshrunk.formats.networks import NetworkFile, load_network
from preshrunk.model.errors import InputError

MAX_EQUATION_BYTES = 2**20

_NETWORK_SUFFIXES = (".onnx", ".nnet")


@dataclass(frozen=True, eq=False, kw_only=True)
class EquationsFile(NetworkFile):
    """A plant that is given as equations. `run` evaluates them as they are written, in float64."""

    equations: Equations


def load_plant(path: PathLike) -> NetworkFile:
    """Read a plant: a network if its name ends in .onnx or .nnet, and otherwise TOML equations."""
    name = Path(path).name.lower().removesuffix(".gz")
    if name.endswith(_NETWORK_SUFFIXES):
        return load_network(path)
    if name.endswith(".vnnlib"):
        raise InputError("this is a property, where a plant belongs. Are the arguments swapped?", path)
    content = read_bytes(path, MAX_EQUATION_BYTES)
    try:
        equations = parse_equations(decode_text(content))
        network = equations.network()
    except InputError as error:
        raise InputError(error.cause, path) from error
    digest = hashlib.sha256(content).hexdigest()
    return EquationsFile(Path(path), digest, network, (), equations.run, _no_float32, equations=equations)


def _no_float32() -> NoReturn:
    raise InputError("a plant's equations are about the real numbers, and no runtime runs them in float32.")
