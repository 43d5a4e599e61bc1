"""A convolution's or a pool's geometry as the fields of the C kernels' `struct window`, and back."""

from collections.abc import Mapping

import numpy as np

from preshrunk.model.errors import InputError
from preshrunk.model.window import Window

MOST_AXES = 2

_PAIRS = {
    "input_shape": ("height", "width"),
    "kernel_shape": ("kernel_height", "kernel_width"),
    "strides": ("stride_y", "stride_x"),
    "dilations": ("dilation_y", "dilation_x"),
    "pads_before": ("pad_top", "pad_left"),
    "pads_after": ("pad_bottom", "pad_right"),
}
_MOST_VALUES = 2**26  # so that no index overflows 32 bits


def window_fields(window: Window, groups: int, channels: int, out_channels: int) -> dict[str, int]:
    """The channels are those of one group. A signal is an image of one row."""
    if len(window.input_shape) > MOST_AXES:
        raise InputError(f"its C has windows of at most {MOST_AXES} axes, not {len(window.input_shape)}.")
    fields = {"groups": groups, "channels": channels, "out_channels": out_channels}
    for attribute, names in _PAIRS.items():
        numbers = (0 if attribute.startswith("pads") else 1, *getattr(window, attribute))[-2:]
        fields |= dict(zip(names, map(int, numbers), strict=True))
    fields["out_height"], fields["out_width"] = (1, *window.output_shape)[-2:]
    values = groups * max(channels * window.input_positions, out_channels * window.output_positions)
    reach = np.multiply(window.output_shape, window.strides) + window.spans + window.pads_before
    rows = int(reach[0]) * fields["width"] if len(reach) > 1 else int(reach[0])
    if max(values, rows) > _MOST_VALUES:
        raise InputError(f"a window reaches over more than the limit of {_MOST_VALUES:,} values for C.")
    return fields


def window_of(fields: Mapping[str, int]) -> Window:
    if min(number + name.startswith("pad") for name, number in fields.items()) < 1:
        raise ValueError("a window has a length of zero")
    if max(fields.values()) > _MOST_VALUES:
        raise ValueError("a window is too large")
    return Window(**{key: (fields[first], fields[second]) for key, (first, second) in _PAIRS.items()})
