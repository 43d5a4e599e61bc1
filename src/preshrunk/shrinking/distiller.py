"""Training students by a recipe, with no properties."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.progress import Progress, quiet
from preshrunk.shrinking.candidates import Size
from preshrunk.shrinking.usage import Usage
from preshrunk.training import students
from preshrunk.training.convolutional import Layout, convolutional_student
from preshrunk.training.curves import Curve, Score
from preshrunk.training.imitation import TransferSet, affordable_rows
from preshrunk.training.loop import Trainer
from preshrunk.training.magnitude import magnitude_pruned, pruning_rounds
from preshrunk.training.methods import recipe_loss, recipe_objectives, with_labels
from preshrunk.training.objectives import SMALL_BATCH
from preshrunk.training.optimizer import Adam
from preshrunk.training.pruning import Pruner
from preshrunk.training.recipe import Recipe
from preshrunk.training.sampling import in_chunks, mixes
from preshrunk.training.students import DEFAULT_STEPS
from preshrunk.training.trainable import Trainable

_VALIDATION_SHARE, _MOST_VALIDATION_ROWS = 0.2, 8192
_SCALING_ROWS = 2048
_MOST_NUMBERS = 2**28
_SCORES = 50
_EFFORT = 1.25  # times the steps of `shrink`, which needs time for proofs too


class _Start(NamedTuple):
    network: Network
    rate: float = 0.006
    """Unless the recipe has one."""
    narrowing: tuple[int, list[int]] | None = None
    """For a Pruner: the neurons to end with, and the fewest for each layer."""


@dataclass(frozen=True, eq=False)
class Student:
    network: Network
    curve: tuple[Score, ...]
    """It starts before the first step. With the thesis preset, there is a score for each epoch."""


class Distiller:
    """One teacher, size and recipe. A student depends on its seed alone, and not on those before it."""

    def __init__(
        self, teacher: Network, usage: Usage, decision: Decision | None, size: Size, recipe: Recipe
    ) -> None:
        self.recipe = recipe = recipe.completed(decision)
        if isinstance(size, int) and not recipe.prune:
            size = Layout.within(teacher, size) or size
        _check(recipe, teacher, usage, size)
        self._teacher, self._usage, self._decision, self._size = teacher, usage, decision, size
        self._rounds = pruning_rounds(teacher, size) if recipe.prune and not isinstance(size, Layout) else []
        typical = self._labelled(usage.choosing[:_SCALING_ROWS]).logits.astype(float)
        self._loss = recipe_loss(recipe, teacher, typical, decision)
        self._compiled_loss = jax.jit(self._loss)
        self._untrained: dict[tuple[int, ...], Trainer] = {}

    def train(self, seed: int, progress: Progress = quiet) -> Student:
        """Raises InputError if the training diverges."""
        progress("Asking the original", None)
        random = np.random.default_rng([seed, 3])
        transfer, held_out = self._transfer_set(random), self._usage.choosing
        rows = min(math.ceil(_VALIDATION_SHARE * len(transfer.inputs)), _MOST_VALIDATION_ROWS, len(held_out))
        validation = self._labelled(held_out[random.choice(len(held_out), rows, replace=False)])
        curve = Curve(transfer, validation, self._compiled_loss, self._decision)

        def fit(start: _Start) -> Network:
            trainer = self._trainer(start.network, transfer, seed)
            pruner = start.narrowing and Pruner(trainer, *start.narrowing)
            curve.record(trainer, 0)
            in_epochs = self.recipe.in_epochs
            for done in (
                self._epochs(trainer, transfer, curve) if in_epochs else self._anneal(trainer, start, curve)
            ):
                if pruner:
                    pruner.keep_up(done)
                progress(f"Training (validation loss {curve.scores[-1].validation_loss:.3g})", done)
            return (pruner or trainer).network()

        network = self._teacher if self._rounds else fit(self._fresh(transfer, seed))
        for widths in self._rounds:
            network = fit(_Start(magnitude_pruned(network, widths), students.TUNING_RATE))
        curve.refuse_divergence()
        return Student(network, tuple(curve.scores))

    def _transfer_set(self, random: np.random.Generator) -> TransferSet:
        recipe, given = self.recipe, self._usage.training
        if given and recipe.transfer == "inputs":
            return self._labelled(random.permutation(given.inputs)[: recipe.samples])
        sampler = mixes(given.inputs) if given and recipe.transfer == "mixes" else self._usage.sampler
        if recipe.samples:
            return self._labelled(sampler(random, recipe.samples))
        steps = recipe.training_steps or DEFAULT_STEPS
        rows = min(students.ROWS_PER_STEP * steps, affordable_rows(self._teacher))
        return TransferSet.draw(self._teacher, sampler, rows, self._decision, random)

    def _labelled(self, inputs: Floats) -> TransferSet:
        return TransferSet.of(inputs, in_chunks(self._teacher.logits, inputs), self._decision)

    def _fresh(self, transfer: TransferSet, seed: int) -> _Start:
        teacher, size = self._teacher, self._size
        if isinstance(size, Layout):
            return _Start(convolutional_student(teacher, size, transfer, seed), students.FRESH_RATE)
        if self.recipe.in_epochs and isinstance(size, tuple):
            return _Start(students.glorot_student(teacher, size, seed))
        wide, neurons, least = students.wide_student(teacher, size, transfer, seed)
        if isinstance(size, tuple) and students.affordable_steps(wide, DEFAULT_STEPS) < DEFAULT_STEPS:
            # A wide start would cost more steps than it is worth.
            return _Start(students.fresh_student(teacher, size, transfer, seed))
        return _Start(wide, students.FRESH_RATE, (neurons, least))

    def _trainer(self, start: Network, transfer: TransferSet, seed: int) -> Trainer:
        recipe, usage = self.recipe, self._usage
        objectives = recipe_objectives(recipe, self._teacher, transfer, self._loss, usage.domain)
        if recipe.alpha and usage.training and self._decision:
            objectives = with_labels(
                objectives, recipe.alpha, usage.training, self._decision, start.output_size
            )
        if not recipe.in_epochs:
            sample = transfer.inputs[:_SCALING_ROWS].astype(float)
            return Trainer(Trainable(start, sample, self._loss.output_units), objectives, seed)
        # Compiling takes longer than these students train, so those of one shape share it.
        if start.hidden_widths not in self._untrained:
            self._untrained[start.hidden_widths] = Trainer(Trainable.plain(start), objectives, seed, Adam)
        return self._untrained[start.hidden_widths].fork(start, objectives, seed)

    def _epochs(self, trainer: Trainer, transfer: TransferSet, curve: Curve) -> Iterator[float]:
        """Stops once the validation loss has not fallen for `patience` epochs, and keeps the last weights."""
        rate, epochs, patience = self.recipe.rate, self.recipe.epochs, self.recipe.patience
        assert rate and epochs and patience
        steps, best, best_epoch = math.ceil(len(transfer.inputs) / SMALL_BATCH), math.inf, 0
        for epoch in range(epochs):
            trainer.epoch(steps, rate)
            if (loss := curve.record(trainer, steps).validation_loss) < best:
                best, best_epoch = loss, epoch
            yield (epoch + 1) / epochs
            if epoch - best_epoch >= patience:
                return

    def _anneal(self, trainer: Trainer, start: _Start, curve: Curve) -> Iterator[float]:
        usual = _EFFORT * students.affordable_steps(start.network, DEFAULT_STEPS)
        steps = math.ceil((self.recipe.training_steps or usual) / max(len(self._rounds), 1))
        recorded = 0
        for done in trainer.train(steps, self.recipe.rate or start.rate):
            yield done
            if done * steps - recorded >= steps / _SCORES and (now := round(done * steps)) < steps:
                curve.record(trainer, now - recorded)
                recorded = now
        curve.record(trainer, steps - recorded)


def _check(recipe: Recipe, teacher: Network, usage: Usage, size: Size) -> None:
    if isinstance(size, Layout):
        if recipe.prune or recipe.in_epochs:
            raise InputError("pruning and the thesis preset make dense students. Give hidden widths alone.")
    else:
        students.check_widths((size,) if isinstance(size, int) else size)
    if recipe.in_epochs and isinstance(size, int) and not recipe.prune:
        raise InputError(
            "the thesis preset does not choose a shape. Give hidden widths, such as 50,50,50,50."
        )
    if recipe.transfer in ("inputs", "mixes") and not usage.training:
        raise InputError(
            f"the transfer set {recipe.transfer!r} is made of real inputs. Give a file of inputs."
        )
    if (recipe.samples or 0) * (teacher.input_size + teacher.output_size) > _MOST_NUMBERS:
        raise InputError(f"a transfer set is limited to {_MOST_NUMBERS:,} numbers. Ask for fewer samples.")
    if recipe.alpha:
        labels = usage.training.labels if usage.training else None
        if labels is None:
            raise InputError("alpha mixes in true labels. Give inputs that have labels, or leave it out.")
        if labels.min() < 0 or labels.max() >= teacher.output_size:
            raise InputError(f"with alpha, each label must name an output: 0 to {teacher.output_size - 1}.")
