import random

import numpy as np
import pytest
from scipy.optimize import linprog
from vnnlib_oracle import as_file, declare, evaluate, random_assertions, random_values

from preshrunk.formats.vnnlib.reader import parse_query, read_query
from preshrunk.problem.vacuity import why_vacuous

SQUARE = "(assert (<= 0 X_0 1)) (assert (<= 0 X_1 1))"
MANY_ORS = " ".join(f"(or (<= Y_{j} 0) (>= Y_{j} 1))" for j in range(40))


@pytest.mark.parametrize(
    ("conditions", "reason"),
    [
        ("(>= X_0 2)", "region is empty"),
        ("(> X_0 1)", "region is empty"),
        ("(>= X_0 1)", None),
        ("(> (+ X_0 X_1) 2) (<= Y_0 0)", "region is empty"),
        ("(>= (+ X_0 X_1) 2)", None),
        ("(< X_0 1) (>= (+ X_0 X_1) 2)", "region is empty"),
        ("(or (>= X_0 2) (>= X_1 1))", None),
        ("(<= Y_0 Y_1 Y_2) (< Y_2 Y_0)", "contradict"),
        ("(<= Y_0 Y_1 Y_2) (<= Y_2 Y_0)", None),
        ("(<= Y_0 0.3) (>= Y_0 (+ 0.1 0.2))", None),
        ("(<= Y_0 0.3) (>= Y_0 0.30000000000000000000001)", "contradict"),
        ("(<= Y_0 X_0) (> Y_0 1)", "contradict"),
        ("(= Y_0 Y_1) (!= Y_0 Y_1)", "contradict"),
        ("(< Y_0 Y_0)", "contradict"),
        (f"{MANY_ORS} (< 0 Y_39 1)", "contradict"),
        (MANY_ORS, None),
    ],
)
def test_reason(conditions, reason):
    found = why_vacuous(parse_query(f"{declare(2, 40)} {SQUARE} (assert (and {conditions}))"))
    assert found is None if reason is None else reason in found


def test_a_property_with_a_witness_is_never_vacuous():
    rng, vacuous = random.Random(1), 0
    for _ in range(400):
        assertions = random_assertions(rng)
        if why_vacuous(parse_query(as_file(assertions))):
            vacuous += 1
            for values in (random_values(rng) for _ in range(60)):
                assert not all(evaluate(each, values) for each in assertions), as_file(assertions)
    assert vacuous > 20


@pytest.mark.parametrize("strict", [False, True])
def test_linear_systems_agree_with_a_linear_program(strict):
    """Small integers make many systems degenerate, with a margin of 0 or far above the tolerance."""
    rng, names, empty = np.random.default_rng(0), ["X_0", "X_1", "Y_0", "Y_1", "Y_2"], []
    for _ in range(200):
        rows, limits = rng.integers(-2, 3, (8, 5)), rng.integers(-1, 2, 8)
        sums = [" ".join(f"(* {c} {name})" for c, name in zip(row, names, strict=True)) for row in rows]
        operator = "<" if strict else "<="
        text = " ".join(f"(assert ({operator} (+ {s}) {b}))" for s, b in zip(sums, limits, strict=True))
        ranges = [(0, 1)] * 2 + [(None, None)] * 3 + [(None, 1)]
        margin = -linprog([0, 0, 0, 0, 0, -1], np.c_[rows, np.ones(8)], limits, bounds=ranges).fun
        empty.append(margin < (1e-7 if strict else -1e-7))
        assert bool(why_vacuous(parse_query(declare(2, 3) + SQUARE + text))) == empty[-1]
    assert 0.2 < np.mean(empty) < 0.9


def test_one_constraint_on_a_whole_image():
    text = declare(784, 1) + "".join(f"(assert (<= 0 X_{i} 0.1))" for i in range(784))
    total = f"(+ {' '.join(f'X_{i}' for i in range(784))})"
    assert "region is empty" in why_vacuous(parse_query(f"{text} (assert (> {total} 78.4))"))
    assert why_vacuous(parse_query(f"{text} (assert (>= {total} 78.4))")) is None


def test_a_hard_question_is_left_open():
    """Fifty outputs that are each 0 or 2 can't sum to 49, but only trying all of them shows it."""
    choices = " ".join(f"(assert (or (= Y_{j} 0) (= Y_{j} 2)))" for j in range(50))
    total = " ".join(f"Y_{j}" for j in range(50))
    assert (
        why_vacuous(parse_query(f"{declare(2, 50)} {SQUARE} {choices} (assert (= (+ {total}) 49))")) is None
    )


def test_published_drafts(shared):
    folder = shared / "data" / "two_networks"
    assert "contradict" in why_vacuous(read_query(folder / "contradiction.vnnlib"))
    assert why_vacuous(read_query(folder / "outputs_close.vnnlib")) is None
