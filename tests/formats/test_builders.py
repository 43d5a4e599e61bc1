import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from vnnlib_oracle import is_unsafe

from preshrunk import (
    InputError,
    Network,
    always_decides,
    box,
    never_decides,
    outputs_within,
    read_query,
    robust_around,
    save_query,
    verify,
)
from preshrunk.formats.vnnlib.reader import read_domain

UNIT = box([0], [1])


@pytest.mark.parametrize(("decision", "best"), [("argmax", max), ("argmin", min)])
def test_decisions_count_a_tie_as_unsafe(decision, best):
    never = never_decides(UNIT, 1, outputs=3, decision=decision)
    always = always_decides(UNIT, 1, outputs=3, decision=decision)
    for y in product(range(3), repeat=3):
        winners = [index for index in range(3) if y[index] == best(y)]
        assert is_unsafe(never, [0], y) == (1 in winners)
        assert is_unsafe(always, [0], y) == (winners != [1])


def test_output_limits_include_their_ends():
    query = outputs_within(UNIT, outputs=2, lower=[-1, -math.inf], upper=1)
    for y in product(range(-2, 3), repeat=2):
        assert is_unsafe(query, [1], y) == (not (-1 <= y[0] <= 1 and y[1] <= 1))


def test_robustness_box_is_exact_and_keeps_to_the_valid_range():
    (case,) = robust_around([[0.1, 0.3], [1, 0.5]], 0.2, np.int64(0), outputs=2, valid_range=(0, 1)).cases
    assert case.box.lower == tuple(Fraction(n, 10) for n in (0, 1, 8, 3))
    assert case.box.upper == tuple(Fraction(n, 10) for n in (3, 5, 10, 7))


@pytest.mark.parametrize(
    "query",
    [
        outputs_within(box(-1e-9, [0.1, 1e20]), outputs=2, lower=0.25),
        never_decides([UNIT, box(2, 3)], 2, outputs=4, decision="argmin"),
        robust_around(np.random.default_rng(0).random(50, np.float32), 2 / 255, 3, outputs=10),
    ],
)
def test_a_saved_property_reads_back_the_same(query, tmp_path):
    save_query(query, tmp_path / "p.vnnlib")
    assert read_query(tmp_path / "p.vnnlib") == query


def test_boxes_are_saved_as_a_domain(tmp_path):
    save_query([UNIT, box(2, 3)], tmp_path / "d.vnnlib")
    assert read_domain(tmp_path / "d.vnnlib", 1) == (UNIT, box(2, 3))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: box([0, 2], [1, 1]), "input 1 runs from 2.0 to 1.0"),
        (lambda: box(0, math.inf), "finite"),
        (lambda: box([0, 0], [1, 1, 1]), "lower has 2 values"),
        (lambda: outputs_within(UNIT, outputs=1), "at least one output"),
        (lambda: outputs_within(UNIT, outputs=1, upper=math.nan), "NaN"),
        (lambda: outputs_within(UNIT, outputs=1, lower=math.inf), "can never lie"),
        (lambda: never_decides(UNIT, -1, outputs=3), "no output -1"),
        (lambda: never_decides(UNIT, 0, outputs=1), "at least two outputs"),
        (lambda: never_decides(UNIT, 0, outputs=2, decision="max"), "argmax or argmin"),
        (lambda: never_decides(([0], [1]), 0, outputs=2), "a region is box"),
        (lambda: Network.dense([np.ones((2, 3)), np.ones((3, 1))], [[0] * 3, [0]]), "layer 0 has weights"),
        (lambda: Network.dense([np.ones((3, 2))], [np.ones((3, 1))]), "layer 0 has weights"),
        (lambda: Network.dense([[[1, 2]]], [[0]])(np.ones((2, 3))), r"not \[batch, 2\]"),
        (
            lambda: verify(Network.dense([[[1]]], [[0]]), UNIT),
            "or outputs_within gives, not Box",
        ),
        (lambda: robust_around([0], -0.1, 0, outputs=2), "negative"),
        (lambda: robust_around([255], 0.1, 0, outputs=2, valid_range=(0, 1)), "outside"),
    ],
)
def test_bad_arguments(build, cause):
    with pytest.raises(InputError, match=cause):
        build()
