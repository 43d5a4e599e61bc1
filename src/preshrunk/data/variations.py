"""More inputs from few, for the teacher to label."""

import numpy as np

from preshrunk.data.sampling import Sampler, evenly, mixes
from preshrunk.data.scales import own_scale
from preshrunk.model.arrays import Floats, Indices

_FEWEST_ENTRIES = 65  # of an image, a signal or an embedding
_FEWEST_FOR_NEIGHBOURS = 10
# Tuned on windows of sensor readings, and on the Adult and breast cancer tables.
_NEAR_SHARE, _FEWEST_NEAR, _MOVES, _REACH, _NOISE = 0.03, 40, 3, 0.7, 0.08
_MOST_KNOWN, _MOST_MOVERS = 3000, 50_000
_MOVERS_AT_ONCE = 32  # so that their distances stay in the processor's cache
_PROBED_ROWS = 1000
_AXES = 2
_LEAST_CORRELATION = 0.5


def variations(inputs: Floats) -> Sampler:
    """Inputs like the given ones.

    Mixes fill the space between inputs of a few entries. With more they crowd in the middle, so each input
    moves among its neighbours instead. Long inputs have no near neighbours, and up to half of their entries
    jump past those of another input.
    """

    def swaps(random: np.random.Generator, count: int) -> Floats:
        first, second = inputs[random.integers(len(inputs), size=(2, count))]
        chosen = random.random(first.shape, np.float32) < random.random((count, 1), np.float32) / 2
        return first + chosen * (2 * (second - first))

    if inputs.shape[1] < _FEWEST_FOR_NEIGHBOURS:
        return mixes(inputs)
    return among_neighbours(inputs) if inputs.shape[1] < _FEWEST_ENTRIES else swaps


def among_neighbours(inputs: Floats) -> Sampler:
    """Each input, moved towards or away from a few near ones, with a little noise, and within their range.

    Real inputs mostly lie on a thin surface, and these moves stay along it.
    """
    spread = inputs.std(axis=0)
    places = ((inputs - inputs.mean(axis=0)) / own_scale(inputs)).astype(np.float32)
    known = np.arange(0, len(inputs), 1 + len(inputs) // _MOST_KNOWN)
    near = min(max(round(_NEAR_SHARE * len(known)), _FEWEST_NEAR), len(known))
    squares, doubled = np.square(places[known]).sum(axis=1), np.ascontiguousarray(-2 * places[known].T)

    def nearest(rows: np.ndarray) -> np.ndarray:
        return known[np.argpartition(rows @ doubled + squares, near - 1, axis=1)[:, :near]]

    movers = np.arange(0, len(inputs), 1 + len(inputs) // _MOST_MOVERS)
    batches = np.array_split(places[movers], 1 + len(movers) // _MOVERS_AT_ONCE)
    neighbours, limits = np.vstack(list(map(nearest, batches))), (inputs.min(axis=0), inputs.max(axis=0))

    def sample(random: np.random.Generator, count: int) -> Floats:
        rows = random.integers(len(movers), size=count)
        starts = inputs[movers[rows]]
        points = starts + _NOISE * spread * random.random((count, 1)) * random.standard_normal(
            starts.shape, np.float32
        )
        for _ in range(_MOVES):
            others = inputs[neighbours[rows, random.integers(near, size=count)]]
            points += random.uniform(-_REACH, _REACH, (count, 1)) * (others - starts)
        return points.clip(*limits)

    return sample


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
