"""A Query means what its text says."""

import random
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog
from vnnlib_oracle import (
    as_file,
    declare,
    evaluate,
    is_unsafe,
    is_unsafe_at,
    random_assertions,
    random_values,
)

from preshrunk.formats.vnnlib import cases
from preshrunk.formats.vnnlib.reader import parse_query, read_domain, read_query
from preshrunk.formats.vnnlib.writer import format_query
from preshrunk.model.errors import InputError
from preshrunk.model.query import Box, Constraint, Or, constraints_of

UNIT = "(assert (>= X_0 0)) (assert (<= X_0 1))"


@pytest.mark.parametrize("extra_cases", [cases.MAX_EXTRA_CASES, -1000], ids=["expanded", "in the formula"])
def test_query_and_its_written_form_agree_with_evaluating_the_text(extra_cases, monkeypatch):
    monkeypatch.setattr(cases, "MAX_EXTRA_CASES", extra_cases)
    rng, outcomes = random.Random(extra_cases), []
    for _ in range(250):
        assertions = random_assertions(rng)
        query = parse_query(as_file(assertions))
        written = parse_query(format_query(query))
        for values in (random_values(rng) for _ in range(15)):
            outcomes.append(all(evaluate(each, values) for each in assertions))
            assert is_unsafe_at(query, values) == outcomes[-1], as_file(assertions)
            assert is_unsafe_at(written, values) == outcomes[-1], format_query(query)
        assert all(
            low <= high for c in query.cases for low, high in zip(c.box.lower, c.box.upper, strict=True)
        )
    assert 0.15 < sum(outcomes) / len(outcomes) < 0.85


def test_an_assert_after_an_or_applies_to_every_disjunct():
    query = parse_query(f"{declare(1, 2)} {UNIT} (assert (or (<= Y_0 0) (>= Y_0 5))) (assert (>= Y_1 1))")
    assert [is_unsafe(query, [0], y) for y in ([0, 1], [5, 1], [0, 0], [5, 0])] == [True, True, False, False]


def test_every_disjunct_is_read_and_bounds_do_not_leak_between_them():
    query = parse_query(f"""{declare(1, 1)} (assert (<= -9 X_0 9))
        (assert (or (and (>= X_0 0) (<= X_0 1) (>= Y_0 5)) (and (>= X_0 2) (<= Y_0 0)) (<= Y_0 -7)))""")
    assert [(case.box.lower, case.box.upper) for case in query.cases] == [
        ((0,), (1,)),
        ((2,), (9,)),
        ((-9,), (9,)),
    ]
    assert [is_unsafe(query, [x], [y]) for x, y in [(1, 5), (2, 5), (9, 0), (1, 0)]] == [
        True,
        False,
        True,
        False,
    ]


def test_strictness_is_kept_and_the_stricter_of_equal_bounds_wins():
    query = parse_query(f"{declare(1, 1)} (assert (< X_0 1)) {UNIT} (assert (> X_0 0)) (assert (> Y_0 2))")
    (case,) = query.cases
    assert case.box == Box((0,), (1,), frozenset({0}), frozenset({0}))
    assert case.unsafe == Constraint((), ((0, -1),), -2, strict=True)


@pytest.mark.parametrize("text", ["0.1", "-.25", "+3.", "1e-400", "-12.5E+3", "0." + "0" * 400 + "7", "007"])
def test_numbers_are_exact(text):
    query = parse_query(f"{declare(1, 0)} (assert (= X_0 {text}))")
    assert query.cases[0].box == Box((Fraction(text),), (Fraction(text),))
    assert parse_query(format_query(query)) == query


def test_disjuncts_with_the_same_box_become_one_case():
    query = parse_query(f"""{declare(1, 1)} (assert (or (and (>= X_0 0) (<= X_0 0.5) (<= Y_0 0))
        (and (>= X_0 2) (<= X_0 3) (<= Y_0 0)) (and (<= X_0 0.50) (>= X_0 0.0) (>= Y_0 1))))""")
    assert [type(case.unsafe) for case in query.cases] == [Or, Constraint]


def test_one_wide_or_gives_a_case_for_each_box():
    boxes = " ".join(f"(and (>= X_0 {n}) (<= X_0 {n}.5))" for n in range(3000))
    assert len(parse_query(f"{declare(1, 0)} (assert (or {boxes}))").cases) == 3000


def test_many_ors_over_outputs_stay_as_they_are():
    ors = " ".join(f"(assert (or (<= Y_{j} 0) (>= Y_{j} 1)))" for j in range(300))
    (case,) = parse_query(f"{declare(1, 300)} {UNIT} {ors}").cases
    assert len(list(constraints_of(case.unsafe))) == 600


def test_many_ors_over_inputs_do_not_blow_up():
    ors = " ".join(f"(assert (or (<= 0 X_{i} 1) (<= 2 X_{i} 3)))" for i in range(60))
    query = parse_query(f"{declare(60, 0)} {ors}")
    assert len(query.cases) <= cases.MAX_EXTRA_CASES + 120
    assert is_unsafe(query, [1, 3] * 30, [])
    assert not is_unsafe(query, [1.5] + [3] * 59, [])
    assert not is_unsafe(query, [3] * 59 + [1.5], [])


def test_missing_bounds_follow_from_a_long_chain_of_equalities():
    chain = " ".join(f"(assert (= X_{i} (+ X_{i - 1} 1)))" for i in range(1499, 0, -1))
    (case,) = parse_query(f"{declare(1500, 0)} {chain} {UNIT}").cases
    assert case.box == Box(tuple(range(1500)), tuple(range(1, 1501)))


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        ("(>= X_0 0) (>= X_1 1) (<= (+ (* 3 X_0) X_1) 2)", [Box((0, 1), (Fraction(1, 3), 2))]),
        ("(<= -1 (+ X_0 X_1) 1) (<= -3 (- X_0 X_1) 3)", [Box((-2, -2), (2, 2))]),
        ("(< X_0 X_1) (< X_1 X_0)", []),
    ],
    ids=["triangle", "diamond", "empty"],
)
def test_missing_bounds_follow_from_linear_constraints(constraints, expected):
    query = parse_query(f"{declare(2, 0)} (assert (and {constraints}))")
    assert [case.box for case in query.cases] == expected


def test_bounds_of_random_polytopes_agree_with_a_linear_program():
    rng, bounded = np.random.default_rng(0), 0
    for _ in range(60):
        rows, limits = rng.integers(-3, 4, (9, 4)), rng.integers(0, 4, 9)
        sums = [" ".join(f"(* {c} X_{i})" for i, c in enumerate(row)) for row in rows]
        text = declare(4, 0) + "".join(
            f"(assert (<= (+ {s}) {b}))" for s, b in zip(sums, limits, strict=True)
        )
        optima = [linprog(goal, rows, limits, bounds=(None, None)) for goal in [*np.eye(4), *-np.eye(4)]]
        if all(optimum.success for optimum in optima):
            bounded += 1
            lower, upper = parse_query(text).cases[0].box.outer
            assert [*lower, *-upper] == pytest.approx([optimum.fun for optimum in optima])
        else:
            with pytest.raises(InputError, match=r"has no \w+ bound"):
                parse_query(text)
    assert 10 < bounded < 50


TWO_NETWORKS = """(vnnlib-version <2.0>)
(declare-network f (declare-input A real [2, 3]) (declare-input s Real [])
  (declare-hidden H real[1,2] "relu (1); ""out"" 5%") (declare-output P real [2]))
(declare-network g (declare-input B float32 [1]) (declare-output Q float32 []))
(assert (and (== A[0,0] 0) (== A[0,1] 1) (== A[0,2] 2) (== A[1, 0] 3) (== A[1,1] 4) (== A[1,2] 5)))
(assert (<= 6 s 7)) (assert (== B[0] s))
(assert (< (+ H[0,1] (* 2 P[0])) Q))"""


def test_version_2_flattens_tensors_in_the_order_of_declaration():
    query = parse_query(TWO_NETWORKS)
    (case,) = query.cases
    assert case.box == Box((0, 1, 2, 3, 4, 5, 6, 6), (0, 1, 2, 3, 4, 5, 7, 7))
    assert case.unsafe.parts[-1] == Constraint((), ((1, 1), (2, 2), (4, -1)), 0, strict=True)
    assert query.networks[0].hidden_nodes == ('relu (1); "out" 5%',)
    assert [network.inputs[-1].dtype for network in query.networks] == ["real", "float32"]
    assert parse_query(format_query(query)) == query


def test_harmless_commands_and_comments_change_nothing():
    dressed = f"""(set-logic QF_LRA) (set-info :source |a ; b ) "
        (assert false)|) (set-option :produce-models true) ; it's "quoted | (assert false)
        (declare-fun X_0 () Real)(declare-fun Y_0 () Real){UNIT}(check-sat)(get-model)(exit)"""
    assert parse_query(dressed) == parse_query(declare(1, 1) + UNIT)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("latin-1", "\n"), ("utf-8", "\r")])
def test_text_as_people_save_it(tmp_path, encoding, newline):
    text = f"; vitesse élevée\n{declare(1, 1)}; Größe\n{UNIT}\n(assert (>= Y_0 1))"
    (tmp_path / "p.vnnlib").write_text(text, encoding, newline=newline)
    assert read_query(tmp_path / "p.vnnlib") == parse_query(text)


def test_a_domain_is_boxes_and_nothing_else(tmp_path):
    path = tmp_path / "domain.vnnlib"
    path.write_text(declare(1, 0) + "(assert (or (<= 0 X_0 1) (<= 2 X_0 3)))")
    assert read_domain(path, 1) == (Box((0,), (1,)), Box((2,), (3,)))
    with pytest.raises(InputError, match="1 inputs, but the network has 2"):
        read_domain(path, 2)
    for condition, cause in [("(<= Y_0 0)", "Is it a property"), ("(<= X_0 -1)", "empty")]:
        path.write_text(f"{declare(1, 1)} {UNIT} (assert {condition})")
        with pytest.raises(InputError, match=cause):
            read_domain(path, 1)


def test_published_drafts(shared):
    folder = shared / "data" / "two_networks"
    (case,) = read_query(folder / "outputs_close.vnnlib").cases
    assert (case.box.lower[5:], case.box.upper[5:]) == (case.box.lower[:5], case.box.upper[:5])
    with pytest.raises(InputError, match=r"syntax_error\.vnnlib:30: .*operator must come first"):
        read_query(folder / "syntax_error.vnnlib")
