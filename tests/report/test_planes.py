import numpy as np
import pytest

import preshrunk
from preshrunk.data.original import Original
from preshrunk.model.decision import Decision
from preshrunk.report.planes import AxisPlane, liveliest_plane

UNIT = np.array([[0.0, 1.0], [0.0, 1.0]])


@pytest.mark.parametrize(
    ("lower", "upper", "cuts"),
    [
        ([0.25, 0, -5], [0.5, 9, 0.5], [[[0.25, 0.5], [0, 0.5]]]),
        ([0.25, 8, 0], [0.5, 9, 0.5], []),  # off the plane
        ([2, 0, 0], [3, 9, 1], []),  # out of view
        ([-1, 0, -1], [2, 9, 2], []),  # all of the view
    ],
)
def test_a_region_is_outlined_only_where_the_plane_cuts_it(lower, upper, cuts):
    plane = AxisPlane.through(np.array([0.9, 7.0, 0.9]), (0, 2), UNIT)
    assert [cut.tolist() for cut in plane.cuts([preshrunk.box(lower, upper)])] == cuts


def test_the_caption_gives_the_fixed_inputs_however_small():
    plane = AxisPlane.through(np.array([0.5, 2.5e-7, 0.5]), (0, 2), UNIT)
    assert plane.caption == "The other inputs are fixed at X_1 = 2.5e-07."
    assert plane.points(1).tolist() == [[0.5, 2.5e-7, 0.5]]


def test_the_plane_is_that_of_the_inputs_that_decide():
    network = preshrunk.Network.dense([[[0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]]], [[0, 0, 0.7]])
    inputs = np.random.default_rng(0).random((100, 4))
    assert liveliest_plane(Original(network), inputs, Decision("argmax")).labels == ("X_1", "X_3")
