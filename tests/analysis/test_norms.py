"""`radius` in the L1 and the L2 norm."""

import numpy as np
import pytest
from scipy.optimize import minimize
from verifier_oracles import random_network

import preshrunk
from preshrunk.model.network import Network
from preshrunk.verifier.norms.balls import NormBall


@pytest.mark.parametrize("norm", [1, 2])
def test_the_least_value_on_a_clipped_ball_is_that_of_an_optimiser(norm):
    random = np.random.default_rng(0)
    for _ in range(20):
        centre, form, radius = (
            random.choice([0, 0.2, 0.5, 1], 6),
            random.normal(size=6),
            random.uniform(0.1, 1),
        )
        ball, room = (
            NormBall(centre, radius, norm, np.zeros(6), np.ones(6)),
            np.where(form > 0, centre, 1 - centre),
        )
        within = {"type": "ineq", "fun": lambda moves, radius=radius: radius**norm - (moves**norm).sum()}
        best = minimize(
            np.dot, 0 * room, (-abs(form),), bounds=[(0, each) for each in room], constraints=within
        )
        least = form @ centre + best.fun
        assert least - 0.02 * abs(best.fun) <= ball.least(form[None])[0] <= least + 1e-5
        assert np.linalg.norm(ball.lowest_point(form) - centre, norm) <= radius * (1 + 1e-12)


@pytest.mark.parametrize(("norm", "dual"), [(1, np.inf), (2, 2)])
def test_the_radius_of_a_linear_classifier_is_its_margin_over_the_dual_norm(norm, dual):
    random = np.random.default_rng(1)
    weights, point = random.normal(size=(3, 40)), random.normal(size=(1, 40)).astype(np.float32)
    gaps = np.delete(weights[(best := (weights @ point[0]).argmax())] - weights, best, axis=0)
    exact = (gaps @ point[0] / np.linalg.norm(gaps, dual, axis=1)).min()
    (found,) = preshrunk.radius(Network.dense([weights], [np.zeros(3)]), point, norm=norm).radii
    assert 0.94 * exact <= found.proved <= exact <= found.broken <= 1.06 * exact
    assert np.linalg.norm(found.counterexample - point[0], norm) == pytest.approx(found.broken)


@pytest.mark.parametrize("norm", [1, 2])
def test_with_few_inputs_the_radius_is_that_on_a_grid(norm):
    network, axis = random_network(3, (2, 10, 10, 3)), np.linspace(-4, 4, 801)
    grid = np.stack(np.meshgrid(axis, axis), axis=2).reshape(-1, 2)
    changes = network(grid).argmax(axis=1) != network(np.zeros(2)).argmax()
    nearest = np.linalg.norm(grid[changes], norm, axis=1).min()
    (found,) = preshrunk.radius(network, np.zeros((1, 2)), norm=norm, threads=1, timeout_each=60).radii
    assert 0.98 * nearest - 0.02 <= found.proved <= nearest <= found.broken + 0.02


def test_another_norm_is_refused():
    with pytest.raises(preshrunk.InputError, match="1, 2 or inf"):
        preshrunk.radius(random_network(3, (2, 3)), np.zeros((1, 2)), norm=3)
