"""The searches' policy, with a formula in place of training."""

from types import SimpleNamespace

import numpy as np
import pytest

from preshrunk.data.fidelity import compare_outputs
from preshrunk.model.clock import Clock
from preshrunk.model.decision import ARGMAX
from preshrunk.shrinking import counterexample_loop, sizes
from preshrunk.shrinking.bars import Bars

JOB = SimpleNamespace(original=SimpleNamespace(size=SimpleNamespace(hidden_neurons=300), image=None))


@pytest.fixture
def students(monkeypatch):
    def define(agreement, proved=lambda size: True):
        def attempt(job, size, effort, clock):
            got = np.eye(2)[(np.arange(1000) >= round(1000 * agreement(size))).astype(int)]
            fidelity = compare_outputs(np.eye(2)[[0] * 1000], got, ARGMAX)
            merit = proved(size), fidelity.score
            return SimpleNamespace(
                neurons=size, proved=proved(size), fidelity=fidelity, merit=merit, contradiction=None
            )

        monkeypatch.setattr(sizes, "attempt", attempt)

    return define


@pytest.mark.parametrize("needed", [1, 2, 9, 37, 38, 120, 300])
def test_the_smallest_size_is_found_to_within_a_tenth(students, needed):
    students(lambda size: 0.97 if size >= needed else 0.9)
    chosen, tried = sizes.smallest_size(JOB, Bars(0.97), Clock(None))
    assert needed <= chosen.neurons <= needed / 0.9
    assert len(tried) <= 8


def test_an_unproved_size_is_never_enough(students):
    students(lambda size: 1, proved=lambda size: size >= 60)
    assert 60 <= sizes.smallest_size(JOB, Bars(0.97), Clock(None))[0].neurons <= 66


def test_the_closest_is_kept_if_none_is_enough(students):
    students(lambda size: size / 1000)
    assert sizes.smallest_size(JOB, Bars(0.97), Clock(None))[0].neurons == 300


def test_the_default_is_the_smallest_that_is_nearly_as_close(students):
    students({100: 0.98, 50: 0.975, 25: 0.95}.get)
    assert sizes.sensible_size(JOB, Clock(None))[0].neurons == 50


@pytest.mark.parametrize(("needed", "expected"), [(150, [100, 200]), (250, [100, 200, 299])])
def test_the_default_grows_until_it_is_proved(students, needed, expected):
    students(lambda size: 0.9, proved=lambda size: size >= needed)
    chosen, tried = sizes.sensible_size(JOB, Clock(None))
    assert ([done.neurons for done in tried], chosen.proved) == (expected, True)


def test_a_quicker_proof_is_not_worth_much_closeness():
    def rounds(*figures):
        for error, branches in figures:
            fidelity, proof = SimpleNamespace(error=error), SimpleNamespace(branches=branches)
            yield SimpleNamespace(proved=True, contradiction=None, fidelity=fidelity, proof=proof)

    assert counterexample_loop.best_of(rounds((0.09, 10), (0.07, 900), (0.0705, 800))).proof.branches == 800
    assert counterexample_loop.best_of(rounds((0.07, 900), (0.09, 10))).proof.branches == 900


def test_only_a_clock_that_changed_something_was_hit():
    ample, spent = Clock(3600), Clock(0)
    assert (ample.part(0.5).pace()(0.25), ample.is_up(), ample.hit) == (0.25, False, False)
    assert (spent.part(0.5).is_up(), spent.hit) == (True, True)
