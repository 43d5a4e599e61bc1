"""The operators of the ai.onnx.ml domain that skl2onnx writes for linear models and before a perceptron."""

import math

import numpy as np

from preshrunk.formats.ball import Ball
from preshrunk.formats.onnx.node import Node, Operator, required
from preshrunk.formats.onnx.operators.normalising import marked_softmax
from preshrunk.formats.onnx.operators.products import matrix_product
from preshrunk.formats.onnx.values import (
    Real,
    Value,
    activate,
    add,
    as_variable,
    moved,
    multiply,
    reshaped,
    subtract,
)
from preshrunk.model.activations import Sigmoid
from preshrunk.model.errors import InputError


def _features(node: Node) -> Real:
    """These operators round what they read to float32."""
    if node.dtype != "float32":
        raise InputError("it is supported for float32 inputs only.")
    return node.real(0)


def _scaler(node: Node) -> Real:
    offset, scale = Ball.exact(node.numbers("offset", [0.0])), Ball.exact(node.numbers("scale", [1.0]))
    return multiply(subtract(_features(node), offset), scale)


def _imputer(node: Node) -> Real:
    """Passes its input on, since no real input is NaN."""
    node.ignore("imputed_value_floats")
    replaced = node.attributes.pop("replaced_value_float", None)
    if replaced is None or not math.isnan(replaced.f):
        raise InputError("it is supported only where it replaces NaN.")
    return node.real(0)


def _feature_extractor(node: Node) -> Value:
    columns = node.indices(1).ravel()
    return moved(node.value(0), lambda array: np.atleast_2d(array)[..., columns])


def _scores(node: Node, count: int) -> Real:
    features = _features(node)
    rows = reshaped(features, (-1, features.shape[-1]))
    weights = np.reshape(required(node.numbers("coefficients", None), "coefficients"), (count, -1))
    return add(matrix_product(rows, Ball.exact(weights.T)), Ball.exact(node.numbers("intercepts", [0.0])))


def _linear_regressor(node: Node) -> Real:
    node.choice("post_transform", "NONE")
    return _scores(node, node.integer("targets", 1))


def _linear_classifier(node: Node) -> list[Value | None]:
    """The scores of a linear classifier. Its first output, the label, is left out."""
    node.ignore("multi_class")
    names = node.attributes.pop("classlabels_strings", None)
    scores = _scores(node, len(names.strings if names else node.integers("classlabels_ints", ())))
    transform = node.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX")
    if transform == "SOFTMAX":
        return [None, marked_softmax(node, as_variable(scores), 1)]
    return [None, activate(scores, Sigmoid()) if transform == "LOGISTIC" else scores]


def _normalizer(node: Node) -> Real:
    value = as_variable(_features(node))
    is_one_row = value.shape[-1] == value.rows.size
    if node.text("norm", "MAX") != "L1" or not is_one_row or not node.softmaxes.sums_to_one(value):
        raise InputError("it is supported only with the L1 norm after a Softmax, where it changes nothing.")
    if value.affine.rounding:
        raise InputError("the rounding of a second division, after the Softmax's own, is not bounded.")
    return value


OPERATORS: dict[str, Operator] = {
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.Imputer": _imputer,
    "ai.onnx.ml.ArrayFeatureExtractor": _feature_extractor,
    "ai.onnx.ml.LinearRegressor": _linear_regressor,
    "ai.onnx.ml.LinearClassifier": _linear_classifier,
    "ai.onnx.ml.Normalizer": _normalizer,
}
