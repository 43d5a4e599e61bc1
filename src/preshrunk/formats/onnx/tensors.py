"""TensorProto to and from NumPy."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preshrunk.formats.files import MAX_FILE_BYTES
from preshrunk.formats.onnx.limits import MAX_WEIGHTS, check_size
from preshrunk.formats.onnx.schema import DTYPES, TYPE_CODES, proto, type_name
from preshrunk.model.errors import InputError

_FIELDS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data"}


def encode_tensor(name: str, array: NDArray[Any]) -> proto.TensorProto:
    if array.dtype == object:
        texts = [text.encode() for text in array.ravel()]
        return proto.TensorProto(
            name=name, dims=array.shape, data_type=proto.TensorProto.STRING, string_data=texts
        )
    content = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return proto.TensorProto(
        name=name, dims=array.shape, data_type=TYPE_CODES[array.dtype.name], raw_data=content
    )


def decode_tensor(tensor: proto.TensorProto) -> NDArray[Any]:
    name, shape = DTYPES.get(tensor.data_type), tuple(tensor.dims)
    if name is None:
        raise InputError(f"tensor {tensor.name!r} is {type_name(tensor.data_type)}, which is not supported.")
    check_size(shape, MAX_WEIGHTS)
    dtype = np.dtype(name).newbyteorder("<")
    content = tensor.raw_data
    if not content:
        listed = getattr(tensor, _FIELDS.get(name, "int32_data"))
        # Listed float16 values are bit patterns.
        content = np.array(listed).astype("<u2" if name == "float16" else dtype).tobytes()
    if len(content) != math.prod(shape) * dtype.itemsize:
        raise InputError(
            f"tensor {tensor.name!r} has {len(content)} bytes, which does not fit {name} {list(shape)}."
        )
    return np.frombuffer(content, dtype).reshape(shape)


def read_external_data(tensor: proto.TensorProto, folder: Path, limit: int) -> bytes:
    """The bytes that a tensor keeps in another file, which must lie in the model's own folder."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    place = f"tensor {tensor.name!r} keeps its data in {location!r}"
    try:
        path = (folder / location).resolve()
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", -1))
    except (ValueError, RuntimeError, OSError) as error:
        raise InputError(f"{place}, but the reference is damaged: {error}.") from error
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"{place}, outside the model's folder. Only files in that folder are read.")
    try:
        if not path.is_file():
            raise InputError(f"{place}, which is missing. Copy that file next to the model.")
        available = path.stat().st_size - offset
        length = available if length < 0 else length
        if offset < 0 or not 0 <= length <= available:
            raise InputError(f"{place}, which is cut short.")
        if length > limit:
            raise InputError(f"{place}, which takes the model past the limit of {MAX_FILE_BYTES >> 20} MiB.")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise InputError(f"{place}, which cannot be read: {error.strerror}.") from error
