"""Network files in and out."""

import gzip
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from preshrunk.formats.evaluation import run_in_own_precision
from preshrunk.formats.files import (
    PathLike,
    decode_text,
    read_bytes,
    refuse_overwrite,
    suffix_of,
    write_atomically,
)
from preshrunk.formats.onnx.balancing import probes_of
from preshrunk.formats.onnx.container import Container, external_locations, open_container, open_whole
from preshrunk.formats.onnx.importer import import_float32, import_in_bulk, import_network
from preshrunk.formats.onnx.runtime import checked_runner
from preshrunk.model.activations import Clip, Square
from preshrunk.model.arithmetic import Float32Network
from preshrunk.model.arrays import Floats
from preshrunk.model.bulk import BulkLayer
from preshrunk.model.errors import InputError, about
from preshrunk.model.network import Network
from preshrunk.model.query import Box, DeclaredNetwork
from preshrunk.model.readable import Readable
from preshrunk.model.size import ModelSize

if TYPE_CHECKING:  # each format and each writer loads late, so that `check` trusts only those that it needs
    from preshrunk.model.integers import IntegerNetwork

_OTHER_FORMAT = re.compile(
    r"\.(c|h|cc|cpp|hpp|py|rs|js|pt|pth|pkl|pickle|joblib|safetensors|h5|hdf5|keras|tflite|mlmodel|ort|engine"
    r"|xml|mat|npy|npz|json|toml|yaml|csv|txt|html|vnnlib|cert|zip)"
)
_OTHER_FORMATS = {
    rb"(\xef\xbb\xbf)?\s*(;|\(\s*(declare|assert|set-|vnnlib))": (
        "this is a VNN-LIB property, not a network. Are the two arguments swapped?"
    ),
    rb"PK\x03\x04|\x80[\x02-\x05]|\x89HDF": (
        "this is a training framework's own file (a zip, pickle or HDF5), which is never opened. "
        "Export the network to ONNX."
    ),
}


@dataclass(frozen=True, eq=False)
class NetworkFile(Readable):
    """A network, and the file that it came from.

    `sha256` is of the file's content, decompressed and followed by any external data. `notes` are sentences
    that the user should see.
    """

    path: Path
    sha256: str
    network: Network
    notes: tuple[str, ...]
    _run: Callable[[Floats], Floats] = field(repr=False)
    _import_float32: Callable[[], Float32Network] = field(repr=False)
    _size: Callable[[], ModelSize] | None = field(default=None, repr=False)
    _container: Container | None = field(default=None, repr=False)
    integers: "IntegerNetwork | None" = field(default=None, repr=False)
    """What it computes, if that is in integers. `network` then encloses it, with radii for the rounding."""

    def fitted(self, boxes: Sequence[Box], first: int = 0) -> "NetworkFile":
        """The same function, with its products spelled out in the way that is tightest in this region.

        Its inputs are those of the boxes from `first` on.
        """
        if not (boxes and self._container and _has_squares(self.network)):
            return self
        return self._read_again(probes=probes_of(boxes)[:, first : first + self.network.input_size])

    def in_bulk(self, boxes: Sequence[Box], in_float32: bool) -> tuple[BulkLayer, ...] | None:
        """The same logits with attention left whole, fitted to this region. None if it has no products."""
        if not (boxes and self._container and _has_squares(self.network)):
            return None
        try:
            return import_in_bulk(self._container, in_float32, probes=probes_of(boxes))
        except InputError:  # as where a mask's infinities pass through a sum, which here ends a layer
            return None

    def as_first_released(self) -> "NetworkFile":
        """The same function, in the layers that the certificates of 0.1.0 are about."""
        earlier = self._read_again(repeats_rows=True) if self._container else self
        return self if len(earlier.network.layers) == len(self.network.layers) else earlier

    def _read_again(self, **reading: Any) -> "NetworkFile":
        assert self._container
        network = replace(import_network(self._container, **reading), derived=self.network.derived)
        return replace(
            self, network=network, _import_float32=partial(import_float32, self._container, **reading)
        )

    @property
    def size(self) -> ModelSize:
        return self._size() if self._size else ModelSize.of(self.network)

    @cached_property
    def in_float32(self) -> Float32Network:
        """What a runtime computes. For a .nnet file, that is a runtime given the network saved as ONNX."""
        try:
            return self._import_float32()
        except InputError as error:
            advice = "Give --arithmetic real for a proof about the reals."
            raise InputError(f"{error.cause} {advice}", self.path) from error

    def run(self, inputs: ArrayLike) -> Floats:
        """What the file itself computes, after any Softmax: [n, input_size] to [n, output_size]."""
        rows = self.network.as_rows(inputs)
        return self._run(rows) if len(rows) else np.empty((0, self.network.output_size))

    @property
    def clips_inputs(self) -> Clip | None:
        """The limits of a .nnet file's inputs."""
        if suffix_of(self.path) != ".nnet":
            return None
        from preshrunk.formats.nnet import input_limits

        return input_limits(self.network)

    def check_units(self, lower: Floats, upper: Floats) -> None:
        """Stop if a .nnet file would clip an input to a constant all over this box."""
        if not (limits := self.clips_inputs):
            return
        for index in np.flatnonzero((upper < limits.lower) | (lower > limits.upper))[:1]:
            raise InputError(
                f"the units look wrong: X_{index} runs from {lower[index]:g} to {upper[index]:g}, but "
                f"{self.path} clips it to [{limits.lower[index]:g}, {limits.upper[index]:g}]. A .nnet file "
                "takes raw units, not normalised ones."
            )


def load_network(path: PathLike, declared: DeclaredNetwork | None = None) -> NetworkFile:
    """Read an ONNX or .nnet file, or C that preshrunk wrote, gzipped or not.

    `declared` is what a VNN-LIB 2 query says of it. The hidden nodes there become the first outputs.
    """
    return decode_network(read_bytes(path), path, declared)


def external_data_files(path: Path) -> list[Path]:
    """The other files that belong to an ONNX file. One that can't be read has none."""
    try:
        return [path.parent / location for location in external_locations(read_bytes(path))]
    except InputError:
        return []


def is_onnx(content: bytes, path: PathLike) -> bool:
    """Whether it is a whole ONNX model, whatever its operators."""
    try:
        external_locations(content)
    except InputError:
        return False
    return suffix_of(path) not in (".nnet", ".c")


def self_contained(path: Path, whole: bool = False) -> bytes:
    """A file's content with any external data inside it.

    Unless it is to be `whole`, it keeps only what Y needs.
    """
    content = read_bytes(path)
    if suffix_of(path) in (".nnet", ".c"):
        return content
    if not whole:
        return open_container(content, path.parent).model.SerializeToString()
    container = open_whole(content, path.parent)
    del container.model.graph.output[container.declared_outputs :]
    return container.model.SerializeToString() if container.external_data else content


def decode_network(content: bytes, path: PathLike, declared: DeclaredNetwork | None = None) -> NetworkFile:
    """Reads a network from the bytes that `path` holds."""
    read = {".nnet": _load_nnet, ".c": _load_c}.get(suffix_of(path), _load_onnx)
    try:
        for start, cause in _OTHER_FORMATS.items():
            if re.match(start, content):
                raise InputError(cause)
        return read(Path(path), content, declared)
    except InputError as error:
        raise type(error)(error.cause, path, error.line) from error
    except MemoryError as error:
        raise InputError("the network does not fit in memory.", path) from error


def encode_network(network: "Network | IntegerNetwork") -> bytes:
    """The network as a drop-in ONNX file. The same network always gives the same bytes."""
    from preshrunk.formats.onnx.writer import write_onnx

    if isinstance(network, Network):
        return write_onnx(network)
    from preshrunk.formats.onnx.integer_writer import write_integer_onnx

    return write_integer_onnx(network)


def as_file(network: "Network | IntegerNetwork", name: PathLike = "<network>") -> NetworkFile:
    """The file that `save_network` would write under that name, held in memory."""
    return decode_network(_content_for(network, name), name)


def save_network(network: Network | NetworkFile, path: PathLike) -> None:
    """Write the network atomically: as .nnet if the name ends so, and otherwise as ONNX."""
    check_network_name(path)
    if isinstance(network, NetworkFile):
        refuse_overwrite(path, [network.path, *external_data_files(network.path)])
    model = (network.integers or network.network) if isinstance(network, NetworkFile) else network
    content, is_gzip = _content_for(model, path), Path(path).suffix.lower() == ".gz"
    write_atomically(path, gzip.compress(content, mtime=0) if is_gzip else content)


def check_network_name(path: PathLike) -> None:
    """Stop if the name promises a format that a network is not written in."""
    if _OTHER_FORMAT.fullmatch(suffix_of(path)):
        advice = " `preshrunk export` writes C." * (suffix_of(path) == ".c")
        raise InputError(f"a network is written as .onnx or .nnet, not as {suffix_of(path)}.{advice}", path)


def _content_for(network: "Network | IntegerNetwork", path: PathLike) -> bytes:
    with about(path):
        if suffix_of(path) != ".nnet":
            return encode_network(network)
        from preshrunk.formats.nnet import format_nnet

        if not isinstance(network, Network):
            raise InputError("a .nnet file cannot hold an integer network. Write it as ONNX.")
        return format_nnet(network).encode()


def _has_squares(network: Network) -> bool:
    return any(layer.activation == Square() for layer in network.layers)


def _load_onnx(path: Path, content: bytes, declared: DeclaredNetwork | None) -> NetworkFile:
    container = open_container(content, path.parent, declared)
    integers = None
    if container.claims_integers:
        from preshrunk.formats.onnx.integer_reader import read_integer_onnx

        integers = read_integer_onnx(container)
    network = integers.enclosure.network if integers else import_network(container)

    def in_float32() -> Float32Network:
        return integers.enclosure if integers else import_float32(container)

    run, runtime_notes = checked_runner(container.model, network, in_float32)
    notes = [*container.notes, *runtime_notes]
    if container.notes and not (runtime_notes or declared):
        from preshrunk.formats.onnx.derived import derived_outputs

        network = replace(network, derived=derived_outputs(open_whole(content, path.parent), network))
        integers = integers and replace(integers, signature=network)
    if network.is_quantised and runtime_notes:
        raise InputError(
            "onnxruntime cannot run this quantised file, so no counterexample could be replayed."
        )
    if integers:
        notes.append(
            f"The file computes in {integers.arithmetic}, and any proof covers that very arithmetic."
        )
    elif network.is_quantised:
        notes.append(
            "The file is quantised. A proof covers its nodes as they are written, however each value is "
            "rounded, but not a fused kernel that saturates its sums or quantises more than they do."
        )
    # The graph repeats the weights before a product, so only the file has their true number.

    def size() -> ModelSize:
        own = ModelSize.of(network)
        if not _has_squares(network) or runtime_notes:
            return own
        from preshrunk.formats.onnx.outline import Outline

        return replace(Outline(container).size, hidden_widths=own.hidden_widths)

    for tensor in network.inputs:
        if any(isinstance(length, str) for length in tensor.shape[1:]):
            notes.append(
                f"Input {tensor.name!r} has dynamic axes, and is read as {list(tensor.fixed_shape)}."
            )
    digest = hashlib.sha256(b"".join([content, *container.external_data])).hexdigest()
    return NetworkFile(
        path,
        digest,
        network,
        tuple(notes),
        run,
        in_float32,
        size,
        None if integers else container,
        integers,
    )


def _load_c(path: Path, content: bytes, declared: DeclaredNetwork | None) -> NetworkFile:
    """The C is one way to run the ONNX file of its network, so what is proved of that file covers it."""
    from preshrunk.formats.c.reader import read_c

    if declared and (hidden := declared.hidden_nodes):
        raise InputError(f"a C file has no named tensors, so {hidden[0]!r} cannot be found. Use ONNX.")
    twin = as_file(read_c(decode_text(content)))
    note = "C is not compiled here. Its network runs in onnxruntime, which may sum in another order."
    notes = twin.notes if twin.integers else (*twin.notes, note)
    return replace(twin, path=path, sha256=hashlib.sha256(content).hexdigest(), notes=notes)


def _load_nnet(path: Path, content: bytes, declared: DeclaredNetwork | None) -> NetworkFile:
    from preshrunk.formats.nnet import parse_nnet

    if declared and (hidden := declared.hidden_nodes):
        raise InputError(f"a .nnet file has no named tensors, so {hidden[0]!r} cannot be found. Use ONNX.")
    network, notes = parse_nnet(decode_text(content))
    notes += ("onnxruntime does not run .nnet files, so preshrunk evaluates this one itself, in float32.",)
    digest = hashlib.sha256(content).hexdigest()
    run = partial(run_in_own_precision, network)
    return NetworkFile(path, digest, network, notes, run, lambda: as_file(network).in_float32)
