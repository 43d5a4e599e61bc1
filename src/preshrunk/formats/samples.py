"""Real inputs for a network, with their labels if there are any: .npy, .npz or CSV."""

import copy
import io
import math
import zipfile
import zlib
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO

import numpy as np

from preshrunk.formats.files import MAX_FILE_BYTES, PathLike, decode_text, read_bytes
from preshrunk.formats.sample_tables import input_columns_in, input_names_in, parse_sample_table
from preshrunk.model.arrays import Floats, Indices
from preshrunk.model.errors import InputError, about
from preshrunk.model.network import Signature, Tensor, long_axes
from preshrunk.model.signals import Signals

MAX_VALUES = 2**28
_NUMPY_STARTS = (b"PK\x03\x04", b"PK\x05\x06", np.lib.format.MAGIC_PREFIX)

HELD_OUT, FRESH = "held-out rows of the inputs", "fresh uniform samples of the domain"
"""What results call the samples that a figure was measured on."""

_DAMAGED = (
    ValueError,
    SyntaxError,
    TokenError,
    TypeError,
    EOFError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
"""What NumPy and zipfile raise on a damaged file."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Finite inputs as [samples, input size], and for each the index of its class if the file has labels."""

    inputs: Floats
    labels: Indices | None = None

    def part(self, rows: np.ndarray | slice) -> "Samples":
        return Samples(self.inputs[rows], None if self.labels is None else self.labels[rows])


def read_samples(path: PathLike, network: Signature, signals: Signals | None = None) -> Samples:
    """The samples in a file. Its content tells the format, and nothing is unpickled.

    A table's columns go by the names of `signals`, if there are any.
    """
    content = read_bytes(path)
    if content.startswith(_NUMPY_STARTS):
        inputs, labels = _read_numpy(content, path)
    else:
        named = copy.copy(network)
        if signals:
            vars(named)["inputs"] = tuple(Tensor(signal.name, ()) for signal in signals.inputs)
        inputs, labels = parse_sample_table(decode_text(content), path, named)
    with about(path):
        return checked_samples(inputs, labels, network)


def header_of(path: PathLike, network: Signature) -> list[str]:
    """What a file of samples calls the network's inputs, if anything."""
    content = read_bytes(path)
    return [] if content.startswith(_NUMPY_STARTS) else input_names_in(decode_text(content), path, network)


def input_size_in(path: PathLike) -> int:
    """How many inputs each sample of a file has, where no network says."""
    content = read_bytes(path)
    if content.startswith(_NUMPY_STARTS):
        return math.prod(_read_numpy(content, path)[0].shape[1:])
    return input_columns_in(decode_text(content), path)


def checked_samples(inputs: np.ndarray, labels: np.ndarray | None, network: Signature) -> Samples:
    """Arrays of numbers as samples for this network. A single input needs no axis for the samples."""
    rows = _checked_inputs(inputs, network)
    return Samples(rows, None if labels is None else _checked_labels(labels, len(rows), network.output_size))


def _checked_inputs(array: np.ndarray, network: Signature) -> Floats:
    size, is_one_sample = network.input_size, array.size == network.input_size
    if not array.size:
        raise InputError("there are no samples.")
    if not is_one_sample and math.prod(array.shape[1:]) != size:
        raise InputError(f"the inputs have the shape {list(array.shape)}, and not [samples, {size}].")
    # Channels first and channels last have the same size, and flattening would hide the difference.
    given, wanted = long_axes(array.shape if is_one_sample else array.shape[1:]), network.inputs[0].long_axes
    if len(network.inputs) == 1 and given != wanted and sorted(given) == sorted(wanted):
        raise InputError(f"each sample has the axes {given}, but the network takes {wanted}. Transpose them.")
    inputs = np.array(array, np.float64, order="C").reshape(-1, size)
    finite = np.isfinite(inputs).all(axis=1)
    if not finite.all():
        raise InputError(f"sample {finite.argmin()} (counting from 0) has a NaN or an infinite value.")
    return inputs


def _checked_labels(array: np.ndarray, samples: int, outputs: int) -> Indices | None:
    """The labels as indices, or None for the targets of a regression, which have a value for each output."""
    if outputs == 1:  # the two sides of a threshold
        return (
            array.ravel().astype(np.int64) if array.size == samples and np.isin(array, (0, 1)).all() else None
        )
    if array.shape == (samples, outputs):
        is_one_hot = np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all()
        return array.argmax(axis=1) if is_one_hot else None
    if array.size != samples:
        raise InputError(f"there are {samples} samples, but labels of the shape {list(array.shape)}.")
    labels = array.ravel().astype(np.float64)
    if len(fractions := labels[labels != np.floor(labels)]):
        raise InputError(f"the label {fractions[0]:g} is not the index of a class: 0, 1, 2...")
    if not 0 <= labels.min() <= labels.max() < outputs:
        found = f"{labels.min():g} to {labels.max():g}"
        raise InputError(f"the labels run from {found}, but the outputs from 0 to {outputs - 1}.")
    return labels.astype(np.int64)


def _read_numpy(content: bytes, path: PathLike) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        if content.startswith(np.lib.format.MAGIC_PREFIX):
            return _read_array(io.BytesIO(content), path), None
        archive = zipfile.ZipFile(io.BytesIO(content))
        members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
        if "x" not in members and len(members) != 1:
            found = ", ".join(map(repr, list(members)[:8])) or "nothing"
            raise InputError(f"needs the inputs as 'x', and any labels as 'y', but holds {found}.", path)
        inputs = members.pop("x") if "x" in members else members.popitem()[1]
        labels = _read_array(archive.open(members["y"]), path) if "y" in members else None
        return _read_array(archive.open(inputs), path), labels
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(f"is not a NumPy file, or is damaged or cut short: {error}.", path) from error


def _read_array(file: IO[bytes], path: PathLike) -> np.ndarray:
    """The header is checked first, because NumPy allocates whatever size it states."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.kind not in "biuf":
        raise InputError(f"holds {dtype.name} values. Save a plain array of numbers.", path)
    size = math.prod(max(1, abs(length)) for length in shape)
    if size > MAX_VALUES or size * dtype.itemsize > MAX_FILE_BYTES:
        raise InputError(f"an array is larger than the limit of {MAX_VALUES:,} values or 1 GiB.", path)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
