"""Which columns of a table of samples are the network's inputs. Names decide, and nothing is guessed."""

import re
import unicodedata
from collections.abc import Sequence

from preshrunk.model.errors import InputError
from preshrunk.model.network import Signature, Tensor

LABEL_NAMES = ("label", "labels", "class")
MAYBE_LABEL_NAMES = ("target", "y")
"""Labels in some files, and inputs in others."""
INDEX_NAMES = ("", "id", "index", "unnamed: 0")

_NUMBERED_INPUT, _NUMBERED_OUTPUT = re.compile(r"x_?([0-9]{1,9})"), re.compile(r"y_[0-9]{1,9}")
_NAMES_SHOWN = 8


def is_known_name(name: str) -> bool:
    return name in LABEL_NAMES + MAYBE_LABEL_NAMES + INDEX_NAMES[1:] or bool(_NUMBERED_INPUT.fullmatch(name))


def column_key(name: str) -> str:
    """The same for "Capital gain" and capital_gain, and for history[3] and history_3."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFC", name).lower()).strip("_") or name


def without_unit(name: str) -> tuple[str, str]:
    """A name such as "pressure (bar)" in its two parts."""
    match = re.fullmatch(r"([^()\[\]]+)[(\[]([^()\[\]]+)[)\]]", name)
    return (match[1].strip(), match[2]) if match and not match[2].isdigit() else (name, "")


def choose_columns(names: Sequence[str], width: int, network: Signature) -> tuple[list[int], int | None]:
    """The columns of the inputs, in the network's order, and that of the labels. `names` may be empty."""
    size, tensors = network.input_size, network.inputs
    namings = _namings(names, tensors, size)
    for places in namings:
        if sorted(places.values()) == list(range(size)):
            labels = (n for name in LABEL_NAMES + MAYBE_LABEL_NAMES for n in _where(names, name))
            return sorted(places, key=places.__getitem__), next((n for n in labels if n not in places), None)
    columns = [n for n in range(width) if not (names and names[n] in INDEX_NAMES)]
    # A classifier's labels must then prove to be its classes. Nothing would show a wrong choice otherwise.
    label_names = LABEL_NAMES + MAYBE_LABEL_NAMES * (network.output_size > 1 and len(columns) > size)
    label = next((n for name in label_names for n in _where(names, name)), None)
    inputs = [n for n in columns if n != label]
    if len(inputs) != size:
        listed = f" ({_listed(names, inputs)})" if names else ""
        advice = f" {_advice(tensors, size)}" if len(inputs) > size else ""
        raise InputError(
            f"has {len(inputs)} columns of inputs{listed}, but the network takes {size}.{advice}"
        )
    for column in inputs if names else ():
        if names[column] == "target" or _NUMBERED_OUTPUT.fullmatch(names[column]):
            raise InputError(
                f"the column {names[column]!r} could be an input or an output. {_advice(tensors, size)}"
            )
    for places in namings:
        if any(places.get(column, place) != place for place, column in enumerate(inputs)):
            raise InputError(
                f"of the columns {_listed(names, inputs)}, only {_listed(names, sorted(places))} can be "
                "matched with the network's inputs, and from left to right they mean others. "
                + _advice(tensors, size)
            )
    return inputs, label


def _namings(names: Sequence[str], tensors: Sequence[Tensor], size: int) -> list[dict[int, int]]:
    """For each way to name inputs, the input that each column so named stands for."""
    own = {
        column_key(tensor.name): index for index, tensor in enumerate(tensors if len(tensors) == size else ())
    }
    keys = [key if (key := column_key(name)) in own else column_key(without_unit(name)[0]) for name in names]
    numbered = {
        n: int(match[1]) for n, name in enumerate(names) if (match := _NUMBERED_INPUT.fullmatch(name))
    }
    first = min(min(numbered.values(), default=0), 1)
    return [
        {n: own[key] for n, key in enumerate(keys) if key in own},
        {n: number - first for n, number in numbered.items()},
    ]


def _where(names: Sequence[str], name: str) -> list[int]:
    return [column for column, own in enumerate(names) if own == name]


def _advice(tensors: Sequence[Tensor], size: int) -> str:
    own = [tensor.name for tensor in tensors]
    inputs = _listed(own, range(size)) if 1 < len(own) == size else "X_0, X_1 and so on"
    return f"In a header, call the inputs {inputs}, or call labels 'label' and remove any other column."


def _listed(names: Sequence[str], columns: Sequence[int]) -> str:
    shown = [repr(names[column][:40]) for column in columns[:_NAMES_SHOWN]]
    return ", ".join(shown + ["..."] * (len(columns) > _NAMES_SHOWN))
