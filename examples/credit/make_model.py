"""Writes customers.csv, which is simulated, and forest.onnx: boosted stumps that have learnt its bias."""

import numpy as np
from onnx import TensorProto, helper, save

ROWS, STUMPS, RATE = 6000, 400, 0.3

random = np.random.default_rng(0)
income = random.lognormal(3.9, 0.5, ROWS).clip(10, 200).round(1)
debt = random.gamma(2, 12, ROWS).clip(0, 100).round(1)
missed, age, sex = random.poisson(1.2, ROWS), random.integers(18, 81, ROWS), random.integers(2, size=ROWS)
rows = np.column_stack([income, debt, missed, age, sex])
odds = 0.07 * debt - 2.2 * np.log(income / 45) + 0.7 * missed - 0.02 * age + 0.25 * sex - 2
defaulted = random.logistic(size=ROWS) < odds
header = "income,debt,missed_payments,age,sex,label"
np.savetxt("customers.csv", np.column_stack([rows, defaulted]), "%g", ",", header=header, comments="")

score, columns, limits, leaves = np.zeros(ROWS), [], [], []
for column in np.arange(STUMPS) % rows.shape[1]:
    limit = random.choice(np.unique(rows[:, column])[:-1]) + 0.05
    side, residuals = (rows[:, column] > limit).astype(int), defaulted - 1 / (1 + np.exp(-score))
    steps = RATE * np.bincount(side, residuals) / (np.bincount(side) / 4 + 10)
    score += steps[side]
    columns += [int(column), 0, 0]
    limits += [float(limit), 0.0, 0.0]
    leaves += steps.tolist()

forest = helper.make_node(
    "TreeEnsembleRegressor",
    ["customer"],
    ["score"],
    domain="ai.onnx.ml",
    n_targets=1,
    nodes_treeids=np.arange(STUMPS).repeat(3).tolist(),
    nodes_nodeids=[0, 1, 2] * STUMPS,
    nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * STUMPS,
    nodes_featureids=columns,
    nodes_values=limits,
    nodes_truenodeids=[1, 0, 0] * STUMPS,
    nodes_falsenodeids=[2, 0, 0] * STUMPS,
    target_treeids=np.arange(STUMPS).repeat(2).tolist(),
    target_nodeids=[1, 2] * STUMPS,
    target_ids=[0, 0] * STUMPS,
    target_weights=leaves,
)
graph = helper.make_graph(
    [forest, helper.make_node("Sigmoid", ["score"], ["risk"])],
    "credit",
    [helper.make_tensor_value_info("customer", TensorProto.FLOAT, ["batch", 5])],
    [helper.make_tensor_value_info("risk", TensorProto.FLOAT, ["batch", 1])],
)
opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
save(helper.make_model(graph, ir_version=8, opset_imports=opsets), "forest.onnx")
