"""The ways in which public verifiers have answered wrongly, each through real files."""

import numpy as np
import pytest
from command_files import DIFFERENCE, SUM, property_text, run_file, write_chain
from verifier_oracles import LIMIT

import preshrunk
from preshrunk.model.verification import Verdict

SAT, UNSAT, UNKNOWN = Verdict.SAT, Verdict.UNSAT, Verdict.UNKNOWN


@pytest.fixture
def ask(tmp_path):
    def verify(layers, unsafe, box=((0, 1), (0, 1)), more=""):
        network = write_chain(tmp_path / "net.onnx", *layers)
        (tmp_path / "p.vnnlib").write_text(property_text(unsafe, box, len(layers[1][-1])) + more)
        answer = preshrunk.verify(network, tmp_path / "p.vnnlib", timeout=LIMIT)
        if answer.counterexample:
            assert list(answer.counterexample.outputs) == run_file(network, answer.counterexample.inputs)
        return answer

    return verify


def needle(inputs, width):
    """1 at (0.375, ...), and 0 or less once the distances from there add up to `width`."""
    first = np.vstack([np.eye(inputs), -np.eye(inputs)])
    weights = [first, -np.ones((1, 2 * inputs)) / width, [[1]]]
    return weights, [-0.375 * first.sum(axis=1), [1], [0]]


@pytest.mark.parametrize("inputs", [1, 4, 20])
def test_a_needle_is_found_and_no_more(ask, inputs):
    layers, box = needle(inputs, 2.0**-14), [(0, 1)] * inputs
    assert ask(layers, "(>= Y_0 0.5)", box).verdict is SAT
    assert ask(layers, "(>= Y_0 1.001)", box).verdict is UNSAT


def test_tiny_weights_are_not_taken_for_zero(ask):
    layers = [[[1e-9, 1e-9]], [[1]]], [[0], [0]]
    assert ask(layers, "(>= Y_0 1.9e-9)").verdict is SAT
    assert ask(layers, "(>= Y_0 2.1e-9)").verdict is UNSAT


def test_huge_outputs_keep_their_margin(ask):
    layers = [[[64, 64]], [[1]]], [[0], [1e8]]
    assert ask(layers, "(>= Y_0 100000120)").verdict is SAT
    assert ask(layers, "(>= Y_0 100000128.001)").verdict is UNSAT


def test_a_violation_in_one_corner_only(ask):
    layers = [np.ones((1, 12)), [[1]]], [[-11], [0]]
    answer = ask(layers, "(>= Y_0 1)", [(0, 1)] * 12)
    assert answer.counterexample.inputs == (1.0,) * 12


def test_pinned_inputs(ask):
    box = ((0.25, 0.25), (0.5, 0.5))
    assert ask(SUM, "(>= Y_0 0.75)", box).counterexample.inputs == (0.25, 0.5)
    assert ask(SUM, "(> Y_0 0.75)", box).verdict is UNSAT


def test_a_pin_that_float32_cannot_hold_takes_the_nearest_value_and_says_so(ask):
    answer = ask(SUM, "(>= Y_0 1)", ((0.1, 0.1), (0, 1)))
    assert answer.counterexample.inputs[0] == float(np.float32(0.1))
    assert any("X_0" in note and "nearest" in note for note in answer.notes)


def test_a_violation_between_two_float32_values_is_unknown(ask):
    answer = ask(SUM, "(>= Y_0 0)", ((0.50000001, 0.50000002), (0, 1)))
    assert answer.verdict is UNKNOWN
    assert "input type has no value" in answer.reason


def test_a_violation_that_the_file_rounds_away_is_unknown(ask):
    answer = ask(([[[1, 0]], [[1]]], [[0], [1e8]]), "(>= Y_0 100000000.5)")
    assert answer.verdict is UNKNOWN
    assert "over the reals" in answer.reason


def test_a_violation_at_runtime_alone_is_a_violation(ask):
    """Over the reals this is 1e8 + 1 everywhere, which takes a search to prove. Float32 drops the 1."""
    layers = [[[4, -4], [4, -4], [0, 0]], [[1, -1, 1]], [[1]]], [[0, 0, 1], [0], [1e8]]
    answer = ask(layers, "(<= Y_0 100000000.5)")
    assert answer.verdict is SAT and "by rounding" in answer.summary
    assert answer.runtime_violation.outputs == answer.counterexample.outputs == (1e8,)


def test_an_assert_after_an_or_binds_every_disjunct(ask):
    either = "(or (>= Y_0 1.5) (>= Y_1 0.9))"
    assert ask(SUM, either).verdict is SAT
    assert ask(SUM, either, more="(assert (<= Y_1 0.4))").verdict is UNSAT


def test_bounds_do_not_leak_between_disjuncts(ask):
    assert ask(SUM, "(or (and (<= X_0 0.2) (>= Y_1 0.5)) (and (>= X_0 0.8) (<= Y_1 0.5)))").verdict is UNSAT
    assert ask(SUM, "(or (and (<= X_0 0.2) (>= Y_1 0.5)) (>= Y_1 0.9))").verdict is SAT


@pytest.mark.parametrize("place", range(3))
def test_every_disjunct_is_read(ask, place):
    disjuncts = ["(>= Y_0 1.99)" if k == place else f"(>= Y_0 {3 + k})" for k in range(3)]
    assert ask(SUM, f"(or {' '.join(disjuncts)})").verdict is SAT


@pytest.mark.parametrize(
    ("unsafe", "verdict"),
    [
        ("(>= Y_0 1)", SAT),
        ("(> Y_0 1)", UNSAT),
        ("(<= Y_1 0)", SAT),
        ("(< Y_1 0)", UNSAT),
        ("(> Y_1 Y_0)", UNSAT),
        ("(and (< X_0 1) (>= Y_1 1))", UNSAT),
    ],
)
def test_a_comparison_at_its_boundary(ask, unsafe, verdict):
    assert ask(DIFFERENCE, unsafe).verdict is verdict


def test_many_ors_are_solved_without_multiplying_them_out(ask):
    gaps = [f"(or (<= Y_0 {k / 20}) (>= Y_0 {(k + 1) / 20 + 0.02}))" for k in range(40) if k != 17]
    inside = "(>= Y_0 0.02) (<= Y_0 1.99)"
    assert 0.85 <= ask(SUM, f"(and {inside} {' '.join(gaps)})").counterexample.outputs[0] <= 0.9
    assert ask(SUM, f"(and {inside} {' '.join(gaps)} (or (<= Y_0 0.84) (>= Y_0 0.91)))").verdict is UNSAT


def test_overflow_is_not_a_proof(ask):
    layers = [[[1e30, 0]], *[[[1e30]]] * 11], [[1]] * 12
    answer = ask(layers, "(<= Y_0 -1)")
    assert answer.verdict is UNKNOWN
    assert "1e100" in answer.reason


@pytest.mark.parametrize("violated", [None, 9, 19, 29])
def test_each_of_many_cases_keeps_its_own_condition(ask, violated):
    """Y_0 is X_0 + X_1. The cases share three sets of weights, and only the first few are attacked."""

    def case(k):
        room = -0.001 if k == violated else 0.001
        low, high = k / 40 - room, (k + 1) / 40 + 1 + room
        unsafe = [f"(<= Y_0 {low:.4f})", f"(>= Y_0 {high:.4f})", f"(>= (* 2 Y_0) {2 * high:.4f})"][k % 3]
        return f"(and (>= X_0 {k / 40}) (<= X_0 {(k + 1) / 40}) {unsafe})"

    answer = ask(SUM, f"(or {' '.join(map(case, range(1, 33)))})")
    assert answer.verdict is (UNSAT if violated is None else SAT)
    assert violated is None or violated - 1e-4 <= 40 * answer.counterexample.inputs[0] <= violated + 1.0001
