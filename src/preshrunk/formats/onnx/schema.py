"""ONNX's protobuf messages and element types."""

import importlib.util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING


def _generated_module() -> ModuleType:
    """The onnx package's generated messages alone. Importing all of it takes longer than most proofs."""
    package = importlib.util.find_spec("onnx")
    assert package and package.origin
    spec = importlib.util.spec_from_file_location(
        "onnx.onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py")
    )
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as proto
else:
    proto = _generated_module()

OPSETS = (6, 29)
"""The oldest and the newest version of the default operator set that can be read."""

DTYPES: dict[int, str] = {
    proto.TensorProto.FLOAT: "float32",
    proto.TensorProto.DOUBLE: "float64",
    proto.TensorProto.FLOAT16: "float16",
    proto.TensorProto.BOOL: "bool",
    proto.TensorProto.INT8: "int8",
    proto.TensorProto.INT16: "int16",
    proto.TensorProto.INT32: "int32",
    proto.TensorProto.INT64: "int64",
    proto.TensorProto.UINT8: "uint8",
    proto.TensorProto.UINT16: "uint16",
}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}

LAYER_END = "end of a linear layer"
"""On a node with this doc string the importer starts a new layer, so that what was written is not folded."""


def type_name(code: int) -> str:
    known = proto.TensorProto.DataType
    return DTYPES.get(code) or (known.Name(code).lower() if code in known.values() else f"type {code}")
