"""Learning curves."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.training.imitation import TransferSet
from preshrunk.training.loop import Trainer
from preshrunk.training.recipe import Score

_SCORES = 50
_DIVERGENCE = 3  # times the loss of the start, and of a constant answer


class LearningCurve:
    """Scores students on the validation rows, and on at most as many of the training rows."""

    def __init__(
        self, training: TransferSet, validation: TransferSet, loss: Callable, decision: Decision | None
    ) -> None:
        self._split = min(len(training.inputs), len(validation.inputs))
        self._inputs = np.concatenate([training.inputs[: self._split], validation.inputs])
        self._wanted = np.concatenate([training.logits[: self._split], validation.logits])
        self._loss, self._decision = loss, decision
        self.scores: list[Score] = []
        self._steps_before = 0

    def record(self, trainer: Trainer) -> Score:
        """A trainer that has taken no step goes on from the last one's count."""
        if not trainer.steps_taken and self.scores:
            self._steps_before = self.scores[-1].steps
        logits = trainer.logits(self._inputs)
        rule = self._decision
        accuracies = self._means(rule.of(logits) == rule.of(self._wanted)) if rule else (None, None)
        steps = self._steps_before + trainer.steps_taken
        self.scores.append(Score(steps, *self._means(self._loss(logits, self._wanted)), *accuracies))
        return self.scores[-1]

    def along(self, trainer: Trainer, schedule: Iterator[float]) -> Iterator[float]:
        """Passes the schedule on, and scores the student at even stages of it and at its end."""
        recorded = 0.0
        for done in schedule:
            if recorded + 1 / _SCORES <= done < 1 - 1 / _SCORES:
                recorded = done
                self.record(trainer)
            yield done
        self.record(trainer)

    def refuse_divergence(self) -> None:
        """Weights can run away and yet stay finite."""
        constant = np.broadcast_to(self._wanted.mean(axis=0), self._wanted.shape)
        first, last = self.scores[0].training_loss, self.scores[-1].training_loss
        usual = max(first, self._means(self._loss(constant, self._wanted))[0])
        if not math.isfinite(last) or last > _DIVERGENCE * usual + np.finfo(np.float32).eps:
            raise InputError(
                f"training diverged: the loss rose from {first:.3g} to {last:.3g}. Lower the rate."
            )

    def _means(self, rows: np.ndarray) -> tuple[float, float]:
        rows = np.asarray(rows, np.float64)
        return float(rows[: self._split].mean()), float(rows[self._split :].mean())
