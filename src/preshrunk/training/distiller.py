"""Training students by a recipe, with no properties."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from preshrunk.data.costs import DEFAULT_STEPS, SMALL_BATCH, affordable_rows, affordable_steps, usual_steps
from preshrunk.data.original import Original
from preshrunk.data.sampling import mixes
from preshrunk.data.usage import Usage
from preshrunk.formats.runnable import network_of
from preshrunk.model.arrays import Floats
from preshrunk.model.clock import Clock, steps_within
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.training.asking import transfer_set
from preshrunk.training.compiling import Compiled
from preshrunk.training.convolutional import Layout
from preshrunk.training.curves import LearningCurve
from preshrunk.training.drafts import Draft, ParameterBudget, Size, fresh_draft, glorot_student
from preshrunk.training.imitation import TransferSet
from preshrunk.training.loop import Trainer
from preshrunk.training.magnitude import magnitude_pruned, pruning_rounds
from preshrunk.training.methods import recipe_loss, recipe_objectives, with_labels
from preshrunk.training.optimizer import Adam
from preshrunk.training.pruning import Pruner
from preshrunk.training.recipe import Recipe, Score
from preshrunk.training.trainable import Trainable

_VALIDATION_SHARE, _MOST_VALIDATION_ROWS = 0.2, 8192
_SCALING_ROWS = 2048
_MOST_NUMBERS = 2**28
_RETRAINING_RATE = 0.002
_EFFORT = 1.25  # times the steps of `shrink`, which needs time for proofs too


@dataclass(frozen=True, eq=False)
class Student:
    network: Network
    curve: tuple[Score, ...]
    """It starts before the first step. With the thesis preset, there is a score for each epoch."""


class Distiller:
    """Trains students of one teacher, size and recipe. Each depends on its seed alone."""

    def __init__(
        self, teacher: Original, usage: Usage, decision: Decision | None, size: Size, recipe: Recipe
    ) -> None:
        self.recipe = recipe = recipe.completed(decision)
        _check(recipe, teacher, usage, size)
        self._teacher, self._usage, self._decision, self._size = teacher, usage, decision, size
        self._rounds = (
            pruning_rounds(network_of(teacher.source), size)
            if recipe.prune and isinstance(size, int | tuple)
            else []
        )
        typical = self._labelled(usage.choosing[:_SCALING_ROWS]).logits.astype(float)
        self._loss = recipe_loss(recipe, teacher, typical, decision)
        self._compiled_loss = Compiled(self._loss)
        self._untrained: dict[tuple[int, ...], Trainer] = {}

    def train(self, seed: int, progress: Progress = quiet, clock: Clock | None = None) -> Student:
        """Trains one student. Raises InputError if that diverges."""
        progress("Asking the original", None)
        random, clock = np.random.default_rng([seed, 3]), clock or Clock(None)
        transfer = self._transfer_set(random, clock, progress)
        held_out = self._usage.choosing
        rows = min(math.ceil(_VALIDATION_SHARE * len(transfer.inputs)), _MOST_VALIDATION_ROWS, len(held_out))
        validation = self._labelled(held_out[random.choice(len(held_out), rows, replace=False)])
        curve = LearningCurve(transfer, validation, self._compiled_loss, self._decision)

        def fit(draft: Draft, clock: Clock) -> Network:
            trainer = self._trainer(draft.network, transfer, seed)
            student = Pruner(trainer, draft.narrowing)
            curve.record(trainer)
            if self.recipe.in_epochs:
                schedule = self._epochs(trainer, len(transfer.inputs), curve, clock)
            else:
                steps = self._steps(draft, clock.limit)
                schedule = curve.along(
                    trainer, student.train(steps, self.recipe.rate or draft.rate, clock.pace())
                )
            for done in schedule:
                progress(f"Training (validation loss {curve.scores[-1].validation_loss:.3g})", done)
            return student.network()

        network = (
            network_of(self._teacher.source) if self._rounds else fit(self._draft(transfer, seed), clock)
        )
        for number, widths in enumerate(self._rounds):
            draft = Draft(magnitude_pruned(network, widths), _RETRAINING_RATE)
            network = fit(draft, clock.part(1 / (len(self._rounds) - number)))
        curve.refuse_divergence()
        return Student(network, tuple(curve.scores))

    def _transfer_set(self, random: np.random.Generator, clock: Clock, progress: Progress) -> TransferSet:
        recipe, given = self.recipe, self._usage.training
        if given and recipe.transfer == "inputs":
            return self._labelled(random.permutation(given.inputs)[: recipe.samples])
        sampler = mixes(given.inputs) if given and recipe.transfer == "mixes" else self._usage.sampler
        if recipe.samples:
            return self._labelled(sampler(random, recipe.samples))
        rows = affordable_rows(self._teacher, recipe.training_steps or DEFAULT_STEPS)
        return transfer_set(self._teacher, sampler, rows, self._decision, random, clock, progress)

    def _labelled(self, inputs: Floats) -> TransferSet:
        return TransferSet.of(inputs, self._teacher.logits(inputs), self._decision)

    def _draft(self, transfer: TransferSet, seed: int) -> Draft:
        if self.recipe.in_epochs and isinstance(self._size, tuple):
            return Draft(glorot_student(self._teacher, self._size, seed))
        return fresh_draft(self._teacher, self._size, transfer, seed)

    def _steps(self, draft: Draft, seconds: float) -> int:
        """The steps for one of the rounds."""
        usual = _EFFORT * affordable_steps(draft.network, usual_steps(self._teacher))
        steps = math.ceil((self.recipe.training_steps or usual) / max(len(self._rounds), 1))
        return steps if self.recipe.training_steps else steps_within(seconds, steps)

    def _trainer(self, start: Network, transfer: TransferSet, seed: int) -> Trainer:
        recipe, usage = self.recipe, self._usage
        objectives = recipe_objectives(recipe, self._teacher, transfer, self._loss, usage.domain)
        if recipe.alpha and usage.training and self._decision:
            objectives = with_labels(
                objectives, recipe.alpha, usage.training, self._decision, start.output_size
            )
        if not recipe.in_epochs:
            return Trainer(Trainable(start, transfer.sample()[0], self._loss.output_units), objectives, seed)
        # Compiling takes longer than these students train, so those of one shape share it.
        if start.hidden_widths not in self._untrained:
            self._untrained[start.hidden_widths] = Trainer(Trainable.plain(start), objectives, seed, Adam)
        return self._untrained[start.hidden_widths].fork(start, objectives, seed)

    def _epochs(self, trainer: Trainer, rows: int, curve: LearningCurve, clock: Clock) -> Iterator[float]:
        """Stops once the validation loss has not fallen for `patience` epochs, and keeps the last weights."""
        rate, epochs, patience = self.recipe.rate, self.recipe.epochs, self.recipe.patience
        assert rate and epochs and patience
        steps, best, best_epoch = math.ceil(rows / SMALL_BATCH), math.inf, 0
        for epoch in range(epochs):
            trainer.epoch(steps, rate)
            if (loss := curve.record(trainer).validation_loss) < best:
                best, best_epoch = loss, epoch
            yield (epoch + 1) / epochs
            if epoch - best_epoch >= patience or clock.is_up():
                return


def _check(recipe: Recipe, teacher: Original, usage: Usage, size: Size) -> None:
    if recipe.prune or recipe.loss == "features" or recipe.transfer == "search":
        network_of(teacher.source)  # refuses a black box
    if isinstance(size, Layout | ParameterBudget) and (recipe.prune or recipe.in_epochs):
        raise InputError("pruning and the thesis preset make dense students. Give hidden widths alone.")
    if recipe.in_epochs and isinstance(size, int) and not recipe.prune:
        raise InputError(
            "the thesis preset does not choose a shape. Give hidden widths, such as 50,50,50,50."
        )
    if recipe.transfer in ("inputs", "mixes") and not usage.training:
        raise InputError(
            f"the transfer set {recipe.transfer!r} is made of real inputs. Give a file of inputs."
        )
    if (recipe.samples or 0) * (teacher.signature.input_size + teacher.signature.output_size) > _MOST_NUMBERS:
        raise InputError(f"a transfer set is limited to {_MOST_NUMBERS:,} numbers. Ask for fewer samples.")
    if recipe.alpha and not (usage.training and usage.training.labels is not None):
        raise InputError("alpha mixes in true labels. Give inputs that have labels, or leave it out.")
