from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from scipy.stats import binomtest

from preshrunk.data.fidelity import compare_outputs
from preshrunk.data.original import Original
from preshrunk.data.sampling import uniform
from preshrunk.data.variations import variations
from preshrunk.model.activations import Clip, MaxPool, Relu, Sigmoid, Tanh
from preshrunk.model.decision import ARGMAX
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.model.query import And, Box, Case, Constraint, Or, Query
from preshrunk.model.window import Window
from preshrunk.training.compiling import Compiled
from preshrunk.training.drafts import fresh_draft
from preshrunk.training.forward import Differentiable
from preshrunk.training.imitation import Imitation, TransferSet
from preshrunk.training.losses import ValueLoss
from preshrunk.training.pruning import Pruner
from preshrunk.training.regions import SafetyRegions
from preshrunk.training.slack import Slack
from preshrunk.training.students import fine_tune, trainer_for
from preshrunk.training.trainable import Trainable


def box(lower, upper):
    return Box(tuple(map(Fraction, lower)), tuple(map(Fraction, upper)))


def every_kind_of_layer(seed):
    normal = np.random.default_rng(seed).normal
    square = {"kernel_shape": (2, 2), "dilations": (1, 1), "pads_after": (0, 0)}
    slide = Window(input_shape=(4, 4), strides=(1, 1), pads_before=(1, 1), **square)
    pool = Window(input_shape=(4, 4), strides=(2, 2), pads_before=(0, 0), **square)
    convolution = Convolution(normal(size=(2, 1, 2, 2)), slide, groups=2)
    layers = (
        Layer((Term(0, convolution),), normal(size=2).repeat(16), Relu(0.1)),
        Layer((Term(1, Sparse.select(np.arange(32), 32)),), np.zeros(32), MaxPool(pool)),
        Layer((Term(2, Dense(normal(size=(5, 8)) / 3)),), normal(size=5), Tanh()),
        Layer((Term(3, Dense(normal(size=(5, 5)))),), normal(size=5), Relu(-1)),
        Layer((Term(4, Dense(normal(size=(4, 5)) / 3)),), normal(size=4), Clip(-np.ones(4), np.ones(4))),
        Layer((Term(5, Dense(normal(size=(4, 4)))),), normal(size=4), Sigmoid()),
        Layer((Term(6, Dense(normal(size=(3, 4)))), Term(3, Dense(normal(size=(3, 5))))), normal(size=3)),
    )
    return Network(layers, (Tensor("x", (1, 2, 4, 4)),), (Tensor("y", (1, 3)),))


INPUTS = np.random.default_rng(0).normal(size=(200, 32))


@pytest.mark.parametrize("briefly", [False, True])
def test_jax_computes_what_numpy_does(briefly):
    network = every_kind_of_layer(1)
    logits = Compiled(Differentiable.of(network).logits)(INPUTS, briefly=briefly)
    np.testing.assert_allclose(logits, network.logits(INPUTS), atol=1e-4)


def relu_chain(seed):
    normal, sizes = np.random.default_rng(seed).normal, [(20, 32), (20, 20), (3, 20)]
    return Network.dense([normal(size=size) / 4 for size in sizes], [normal(size=n) for n, _ in sizes])


@pytest.mark.parametrize(("make", "through_relus"), [(every_kind_of_layer, False), (relu_chain, True)])
def test_bounds_lie_below_every_sample_and_are_exact_on_points(make, through_relus):
    network, random = make(2), np.random.default_rng(3)
    lowest = Compiled(partial(Differentiable.of(network).lowest, through_relus=through_relus))
    directions = random.normal(size=(200, 3))
    bound = lowest(directions, INPUTS - 0.05, INPUTS + 0.05)
    for _ in range(20):
        corners = INPUTS + random.choice([-0.05, 0.05], INPUTS.shape)
        assert ((directions * network.logits(corners)).sum(axis=1) >= bound - 1e-4).all()
    exact = (directions * network.logits(INPUTS)).sum(axis=1)
    np.testing.assert_allclose(lowest(directions, INPUTS, INPUTS), exact, atol=1e-4)


def test_bounds_through_relus_let_paths_cancel():
    """relu(x + 2) - relu(x + 3) + relu(x) on [-1, 1]. The last lies above x / 2."""
    network = Differentiable.of(Network.dense([[[1], [1], [1]], [[1, -1, 1]]], [[2, 3, 0], [0]]))
    one = np.ones((1, 1))
    assert [network.lowest(one, -one, one, linear).item() for linear in (False, True)] == [-3, -1.5]


def test_parameters_can_stand_for_any_network_of_the_same_graph():
    trainable = Trainable(every_kind_of_layer(1), INPUTS, np.eye(3) + 2)
    other = every_kind_of_layer(2)
    np.testing.assert_allclose(
        trainable.network(trainable.parameters(other))(INPUTS), other(INPUTS), atol=1e-4
    )


def test_fine_tuning_brings_any_graph_closer_to_its_teacher():
    teacher = every_kind_of_layer(1)
    student = replace(teacher, layers=(*teacher.layers[:-1], every_kind_of_layer(2).layers[-1]))
    tuned = fine_tune(student, Original(teacher), INPUTS[:150], None, steps=400, rate=0.01)
    before, after = (np.std(network(INPUTS[150:]) - teacher(INPUTS[150:])) for network in (student, tuned))
    assert after < before / 4


def test_a_long_training_goes_on_narrow_with_what_it_has_learnt(monkeypatch):
    monkeypatch.setattr("preshrunk.training.pruning._WORK_WORTH_COMPILING", 0)
    teacher = Network.dense([np.eye(2, 32) * 1e3, np.ones((1, 2))], [np.zeros(2), [0]])
    transfer = TransferSet.of(INPUTS, teacher(INPUTS), None)
    draft = fresh_draft(Original(teacher), (3, 2), transfer, 0)
    trainer = trainer_for(draft.network, Imitation(transfer, ValueLoss(np.full(1, 1e3)), 64), 0)
    errors = {}
    for _ in Pruner(trainer, draft.narrowing).train(2000, draft.rate):
        network = trainer.network()
        errors.setdefault(network.hidden_widths, []).append(np.std(network(INPUTS) - teacher(INPUTS)))
    assert list(errors) == [draft.network.hidden_widths, (3, 2)]
    assert errors[3, 2][-1] < errors[3, 2][0] < 0.3 * teacher(INPUTS).std()


def test_variations_of_a_curve_stay_near_it_and_within_its_range():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (2000, 1))
    rows = np.tile(np.hstack([np.cos(angles), np.sin(angles)]), 10)
    drawn = variations(rows)(np.random.default_rng(0), 1000)
    assert np.abs(drawn).max() <= 1
    assert np.median(np.abs(np.hypot(drawn[:, 0], drawn[:, 1]) - 1)) < 0.03
    assert len(np.unique(drawn, axis=0)) == 1000


def random_formula(random, depth):
    if depth:
        parts = tuple(random_formula(random, depth - 1) for _ in range(random.integers(4)))
        return And(parts) if random.random() < 0.5 else Or(parts)
    sides = [tuple((i, Fraction(int(c))) for i, c in enumerate(random.integers(-1, 2, 2)) if c) for _ in "xy"]
    return Constraint(*sides, Fraction(random.normal()))


@pytest.mark.parametrize("seed", range(30))
def test_slack_is_positive_exactly_where_the_formula_is_false(seed):
    random = np.random.default_rng(seed)
    unsafe, (points, logits) = random_formula(random, 3), random.normal(size=(2, 30, 2))
    slack, _ = Slack(Case(box([-9, -9], [9, 9]), unsafe), logits).measure(points, logits)
    exact = [
        unsafe.holds([*map(Fraction, x)], [*map(Fraction, y)]) for x, y in zip(points, logits, strict=True)
    ]
    assert (slack <= 0).tolist() == exact


def test_repair_moves_only_the_unsafe_rows_of_the_region():
    points, logits = np.array([[0.5], [0.5], [3.0]]), np.array([[2.0, 7.0], [0.0, 8.0], [2.0, 9.0]])
    at_least_one = Constraint((), ((0, Fraction(-1)),), Fraction(-1))
    regions = SafetyRegions({0: Query(1, 2, (Case(box([0], [1]), at_least_one),))}, logits)
    repaired = regions.repaired(points, logits, np.array([0.1]))
    assert 0.8 < repaired[0, 0] < 1
    assert repaired[0, 1] == 7
    assert (repaired[1:] == logits[1:]).all()


def test_samples_are_uniform_on_overlapping_boxes():
    points = uniform([box([0], [2]), box([1], [4])])(np.random.default_rng(0), 40_000)
    np.testing.assert_allclose(np.histogram(points, range(5))[0] / 40_000, 0.25, atol=0.01)


def test_fidelity_matches_counting_and_scipy():
    wanted, got = np.eye(3)[[0] * 8 + [1] * 2], np.eye(3)[[0] * 9 + [1]]
    fidelity = compare_outputs(wanted, got, ARGMAX, labels=np.zeros(10, int))
    interval = binomtest(9, 10).proportion_ci(method="exact")
    assert (fidelity.agreement.low, fidelity.agreement.high) == pytest.approx(tuple(interval), abs=1e-6)
    assert [kept.recall and kept.recall.value for kept in fidelity.recalls] == [1, 0.5, None]
    assert (fidelity.accuracy.value, fidelity.original_accuracy.value) == (0.9, 0.8)
    assert fidelity.rms_error.value == pytest.approx((2 / 30) ** 0.5)


def test_an_output_in_small_units_is_not_hidden_by_a_large_one():
    wanted = np.array([[1e6, 1e-3, 7], [-1e6, -1e-3, 7]])
    close, lost = (compare_outputs(wanted, wanted * kept, None) for kept in ([0.9, 0.9, 1], [0.99, 0, 1]))
    assert lost.relative_errors == pytest.approx((0.01, 1, None))
    assert close.error == pytest.approx(0.1)
    assert close.error < lost.error


def test_a_final_softmax_implies_argmax_and_one_output_decides_nothing():
    values = Network.dense([np.eye(2)], [np.zeros(2)])
    assert Original(values).decision(None) is None
    assert Original(replace(values, softmax=((0, 1),))).decision(None) == ARGMAX
    with pytest.raises(InputError, match="only output"):
        Original(Network.dense([np.eye(1)], [np.zeros(1)])).decision("argmax")
