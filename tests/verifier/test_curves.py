"""The smooth curves and the steps: the verifier's and the checker's rule for each, and whole proofs."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import special
from verifier_oracles import LIMIT, cube, query_of, random_network

from preshrunk.checker import bounds as checker
from preshrunk.checker.checking import Flaw, check_proof
from preshrunk.model.activations import Curve
from preshrunk.model.network import Network
from preshrunk.model.verification import Verdict
from preshrunk.problem.lowering import KIND_OF
from preshrunk.verifier.bounds import relaxations
from preshrunk.verifier.solving import solve

FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "inverse_sqrt": lambda z: z**-0.5,
    "cube": lambda z: z**3,
    "tan": np.tan,
    "atan": np.arctan,
    "erf": special.erf,
    "gelu": lambda z: z * special.ndtr(z),
    "gelu_tanh": lambda z: z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))),
    "softplus": lambda z: np.log1p(np.exp(z)),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "silu": lambda z: z * special.expit(z),
    "hard_swish": lambda z: z * np.interp(z, [-3, 3], [0, 1]),
    "root": lambda z: np.sqrt(z.clip(0)),
    "probability": lambda z: np.exp(z).clip(0, 1),
    "saturate": lambda z: z.clip(-1, 1),
    "step": lambda z: 1.0 * (z > 0),
    "ceil": np.ceil,
}


def test_every_curve_of_the_verifier_is_tested():
    assert {each.name for each in KIND_OF if isinstance(each, Curve)} == set(FUNCTIONS)


@np.errstate(all="ignore")
def sampled_minimum(name, lower, upper, outer, inner):
    """On a grid with both sides of each whole number, and then on finer ones around the best point."""
    wholes = np.arange(np.floor(lower), upper + 1)
    z = np.concatenate([np.linspace(lower, upper, 1001)[1:], wholes, wholes + 1e-15, [lower + 1e-13]])
    for width in (upper - lower) * np.array([2e-3, 1e-5, 0]):
        z = z[(z > lower) & (z <= upper)]
        heights = outer * FUNCTIONS[name](z) - inner * z
        z = z[heights.argmin()] + width * np.arange(-200, 201) / 200
    return heights.min()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_both_rules_give_the_minimum_or_refuse_a_pole(name):
    kind, random, defined = KIND_OF[Curve(name)], np.random.default_rng(0), 0
    for _ in range(150):
        lower = random.choice([random.normal(0, 2), random.integers(-2, 3), 10 ** random.uniform(-4, 1)])
        upper, outer = lower + 10 ** random.uniform(-3, 1), random.normal() * 10 ** random.uniform(-2, 2)
        with np.errstate(all="ignore"):
            z = random.uniform(lower, upper) + np.array([0, 1e-9])
            slope = random.choice([np.nan_to_num(np.diff(FUNCTIONS[name](z))[0]) * 1e9, 0, random.normal()])
            bounds = [
                rule(kind, float(lower), upper, outer, outer * slope)
                for rule in (relaxations.lowest, checker.lowest)
            ]
        has_pole = {
            "reciprocal": lower <= 0 <= upper,
            "tan": np.floor(lower / np.pi + 0.5) != np.floor(upper / np.pi + 0.5),
        }.get(name, lower <= 0 and name in ("log", "sqrt", "inverse_sqrt"))
        if has_pole:
            assert bounds == [-np.inf, -np.inf]
            continue
        least, defined = sampled_minimum(name, lower, upper, outer, outer * slope), defined + 1
        assert max(bounds) <= least
        assert min(bounds) >= least - 1e-6 * (abs(least) + abs(outer) * (1 + abs(slope)))
    assert defined > 40


@pytest.mark.parametrize("inputs", [2, 20])
@pytest.mark.parametrize(
    "name", ["gelu", "silu", "hard_swish", "exp", "elu", "atan", "cube", "sign", "floor", "round"]
)
def test_a_bound_near_the_least_output_is_proved_and_checked(name, inputs):
    network = random_network(2, (inputs, 4, 1), Curve(name))
    box, least = cube(inputs, Fraction(1, 2)), network(np.zeros(inputs))[0, 0]
    while True:
        query = query_of(network, box, [[[1]]], least - 0.02)
        found = solve(network, query, threads=1, record=True, timeout=LIMIT)
        if not found.counterexample:
            break
        least = network(found.counterexample.inputs)[0, 0]
    assert found.verdict is Verdict.UNSAT
    assert network(np.random.default_rng(0).uniform(-0.5, 0.5, (20_000, inputs))).min() > least - 0.02
    check_proof(network, query, found.proof)
    with pytest.raises(Flaw):
        check_proof(network, query_of(network, box, [[[1]]], least + 1e-3), found.proof)


@pytest.mark.parametrize("name", ["log", "sqrt", "inverse_sqrt", "reciprocal", "tan"])
def test_a_pole_or_a_domain_error_is_never_proved_through(name):
    """The output's weight is 0, so the condition is false wherever the output is a number."""
    safe, unsafe = (Network.dense([[[scale]], [[0.0]]], [[1.0], [0.0]], Curve(name)) for scale in (0.5, 2.0))
    query = query_of(safe, cube(1), [[[1]]], -1)
    proof = solve(safe, query, threads=1, record=True).proof
    check_proof(safe, query, proof)
    assert solve(unsafe, query, threads=1, max_branches=300).verdict is not Verdict.UNSAT
    with pytest.raises(Flaw):
        check_proof(unsafe, query, proof)
