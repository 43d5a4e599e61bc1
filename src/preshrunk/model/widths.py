"""The widths of hidden layers as people write them: 30,20 or 4x50."""

import re
from collections.abc import Sequence

_LAYERS = re.compile(r"(?:([1-9][0-9]?) *[x×] *)?([1-9][0-9]{0,8})")


def parse_widths(text: str) -> tuple[int, ...] | None:
    """The widths that a text such as 30,20 or 4x50 stands for, or None if it is anything else."""
    widths: list[int] = []
    for part in text.split(","):
        if not (layers := _LAYERS.fullmatch(part.strip())):
            return None
        widths += [int(layers[2])] * int(layers[1] or 1)
    return tuple(widths)


def widths_in_words(widths: Sequence[int]) -> str:
    return f"{len(widths)}x{widths[0]}" if len(set(widths)) == 1 else ", ".join(map(str, widths))
