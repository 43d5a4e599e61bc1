"""How `distill` trains, as one value."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from preshrunk.model.errors import InputError

PRESETS = ("best", "thesis")
LOSSES = ("margins", "soft", "hard", "squared", "features")
TRANSFERS = ("fresh", "inputs", "mixes", "search")

_THESIS = {"samples": 4096, "rate": 0.001, "epochs": 500, "patience": 20}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How `distill` trains. None leaves a choice to the preset, and docs/distilling.md explains each."""

    preset: str = "best"
    loss: str | None = None
    temperature: float | None = None
    alpha: float = 0.0
    transfer: str = "fresh"
    samples: int | None = None
    prune: bool = False
    rate: float | None = None
    training_steps: int | None = None
    epochs: int | None = None
    patience: int | None = None

    def __post_init__(self) -> None:
        _check_choice("preset", self.preset, PRESETS)
        _check_choice("loss", LOSSES[0] if self.loss is None else self.loss, LOSSES)
        _check_choice("transfer", self.transfer, TRANSFERS)
        for name in ("temperature", "samples", "rate", "training_steps", "epochs", "patience"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value}.")
        if not 0 <= self.alpha <= 1:
            raise InputError(f"alpha is the true labels' share of the loss, from 0 to 1, not {self.alpha}.")
        if self.temperature and self.loss != "soft":
            raise InputError("a temperature belongs to the soft loss. Choose that loss, or leave it out.")
        if self.in_epochs and self.training_steps:
            raise InputError("the thesis preset counts epochs, and takes no number of training steps.")
        if not self.in_epochs and (self.epochs or self.patience):
            raise InputError(
                "epochs and patience belong to the thesis preset. Otherwise give training steps."
            )

    @property
    def in_epochs(self) -> bool:
        return self.preset == "thesis"

    def completed(self, decision: str | None) -> "Recipe":
        """The recipe with the preset's choices filled in, as far as they do not depend on the teacher."""
        if decision is None and (self.loss in ("soft", "hard") or self.alpha):
            raise InputError("soft, hard and true labels need decisions. Give a decision: argmax or argmin.")
        if not self.in_epochs:
            return replace(self, loss=self.loss or "margins")
        defaults: dict = _THESIS | {"loss": "hard" if decision else "squared"}
        if self.transfer == "inputs":
            del defaults["samples"]
        return replace(self, **{name: value for name, value in defaults.items() if not getattr(self, name)})


def _check_choice(name: str, given: str, choices: Collection[str]) -> None:
    if given not in choices:
        raise InputError(f"the {name} must be one of {', '.join(choices)}, not {given!r}.")


@dataclass(frozen=True)
class Score:
    """The student after some steps. Accuracy is agreement with the teacher's decision."""

    steps: int
    training_loss: float
    validation_loss: float
    training_accuracy: float | None
    validation_accuracy: float | None
