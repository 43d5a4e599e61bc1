import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from preshrunk.api.robustness_options import open_robustness
from preshrunk.data.variations import shifted, strides_of
from preshrunk.formats.samples import Samples
from preshrunk.model.network import Network
from preshrunk.training.forward import Differentiable
from preshrunk.training.provability import instability


def blurred(shape):
    noise = np.random.default_rng(0).normal(size=(200, *shape))
    return gaussian_filter(noise, (0, 1.5, 1.5)).reshape(200, -1).astype(np.float32)


@pytest.mark.parametrize("shape", [(12, 12), (9, 20)])
def test_the_width_of_flat_images_is_found(shape):
    assert sorted(strides_of(blurred(shape))) == [1, shape[1]]


def test_images_are_moved_by_at_most_two_places():
    image = blurred((12, 12))
    allowed = [(down, across) for down in range(-2, 3) for across in range(abs(down) - 2, 3 - abs(down))]
    copies = {
        row.tobytes(): move for move in allowed for row in np.roll(image, 12 * move[0] + move[1], axis=1)
    }
    assert {copies[row.tobytes()] for row in shifted(image)(np.random.default_rng(0), 500)} == set(allowed)


def test_embeddings_are_not_moved():
    rows = np.random.default_rng(0).normal(size=(50, 100)).astype(np.float32)
    drawn = shifted(rows)(np.random.default_rng(0), 200)
    assert {row.tobytes() for row in drawn} <= {row.tobytes() for row in rows}


def test_held_out_rows_do_not_return_to_training_as_further_inputs():
    training, held_out, new = np.zeros((5, 1)), np.full((5, 1), 9.1), np.ones((5, 1))
    network = Network.dense([[[1], [-1]]], [[0, 0]])
    more = Samples(np.vstack([held_out.astype(np.float32), new]))
    request = open_robustness(network, np.vstack([training, held_out]), None, 0.1, None, None)
    drawn = request.sampler(more, training)(np.random.default_rng(0), 1000)
    assert (drawn.min(), drawn.max()) == (0, 1)


@pytest.mark.parametrize(
    ("lower", "upper", "expected"), [(1, 2, 0), (-1, 1, 0.5), (-1, 3, 0.25), (4, 6, 0.5)]
)
def test_only_neurons_that_can_switch_count_as_unstable(lower, upper, expected):
    network = Differentiable.of(Network.dense([[[1], [1]], [[1, 1]]], [[0, -5], [0]]))
    assert instability(network, np.array([[lower]], float), np.array([[upper]], float)) == pytest.approx(
        expected
    )
