"""More inputs from few, for the teacher to label."""

import numpy as np

from preshrunk.data.sampling import Sampler, evenly, mixes
from preshrunk.model.arrays import Floats, Indices

_FEWEST_ENTRIES = 65  # of an image, a signal or an embedding
_FEWEST_FOR_SWAPS = 10
_PROBED_ROWS = 1000
_AXES = 2
_LEAST_CORRELATION = 0.5


def variations(inputs: Floats) -> Sampler:
    """Inputs like the given ones.

    Mixes fill the space between inputs of a few entries. With more, mixes crowd in the middle, so up to half
    of the entries are swapped for another input's. In long inputs they jump past it, to explore further.
    """

    def swaps(random: np.random.Generator, count: int) -> Floats:
        first, second = inputs[random.integers(len(inputs), size=(2, count))]
        chosen = random.random(first.shape, np.float32) < random.random((count, 1), np.float32) / 2
        return first + chosen * (stride * (second - first))

    stride = 1 if inputs.shape[1] < _FEWEST_ENTRIES else 2
    return mixes(inputs) if inputs.shape[1] < _FEWEST_FOR_SWAPS else swaps


def image_variations(inputs: Floats) -> Sampler:
    """Mixes and splices of shifted inputs. They stay smooth, since noise can derail a convolution."""
    moved, size = shifted(inputs), inputs.shape[1]

    def mixed(random: np.random.Generator, count: int) -> Floats:
        return mixes(moved(random, count))(random, count)

    def spliced(random: np.random.Generator, count: int) -> Floats:
        before_the_cut = np.arange(size) < random.integers(size, size=(count, 1))
        return np.where(before_the_cut, moved(random, count), moved(random, count))

    return evenly([mixed, spliced])


def shifted(inputs: Floats) -> Sampler:
    """The inputs, each moved by up to two places if they are images or signals."""
    strides, size = strides_of(inputs), inputs.shape[1]
    moves = np.concatenate([[0], strides, -strides])
    rolled = np.lib.stride_tricks.sliding_window_view(np.tile(inputs.astype(np.float32), 2), size, axis=1)

    def sample(random: np.random.Generator, count: int) -> Floats:
        offsets = random.choice(moves, (2, count)).sum(axis=0) % size
        return rolled[random.integers(len(inputs), size=count), offsets]

    return sample


def strides_of(inputs: Floats) -> Indices:
    """How far apart neighbours lie in a flat input, such as 1 and 28 in an image that is 28 wide.

    A dense network's file does not say, but neighbours are the entries that vary together.
    """
    rows, size = inputs[:: 1 + len(inputs) // _PROBED_ROWS], inputs.shape[1]
    if size < _FEWEST_ENTRIES:
        return np.zeros(0, np.int64)
    power = np.square(np.abs(np.fft.rfft(rows - rows.mean(axis=0)))).sum(axis=0)
    covariance = np.fft.irfft(power, size)[: size // 2]
    closest = 1 + np.argsort(-covariance[1:])[:_AXES]
    return closest[covariance[closest] > _LEAST_CORRELATION * covariance[0]]
