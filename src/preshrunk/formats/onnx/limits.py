"""Sizes past which a network is refused, before the memory is taken."""

import math
from collections.abc import Iterable

from preshrunk.model.errors import InputError

MAX_NODES = 100_000
MAX_AXES = 16
MAX_WEIGHTS = 2**27
MAX_WIDTH = 2**22
MAX_ELEMENTS = 2**24
MAX_ELEMENTS_IN_ALL = 2**28


def check_size(shape: Iterable[int], limit: int = MAX_ELEMENTS) -> None:
    lengths = [int(length) for length in shape]
    if any(length < 0 for length in lengths):
        raise InputError(f"the shape {lengths} has a negative length.")
    if math.prod(max(length, 1) for length in lengths) > limit:
        raise InputError(f"a tensor of shape {lengths} is larger than the limit of {limit:,} elements.")
