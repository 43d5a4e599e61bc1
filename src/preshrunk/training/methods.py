"""The loss and the objectives that a recipe stands for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from preshrunk.data.costs import BATCH
from preshrunk.data.original import Original
from preshrunk.data.scales import shared_scale
from preshrunk.formats.runnable import network_of
from preshrunk.formats.samples import Samples
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.query import Box
from preshrunk.training.imitation import Imitation, TransferSet
from preshrunk.training.loop import Objective
from preshrunk.training.losses import COOL, DecisionLoss, Loss, ValueLoss, loss_for, targets_for, usual_lead
from preshrunk.training.objectives import Disagreements, Features, Passes, Weighted
from preshrunk.training.recipe import Recipe

_FEATURES_WEIGHT = 0.03
_SEARCH_WEIGHT = 0.03


def recipe_loss(recipe: Recipe, teacher: Original, logits: Floats, decision: Decision | None) -> Loss:
    """`logits` is a sample of the teacher's. The thesis takes no account of their units."""
    if recipe.loss == "squared":
        return ValueLoss(np.ones(teacher.signature.output_size) if recipe.in_epochs else shared_scale(logits))
    usual = loss_for(logits, decision, targets_for(teacher))
    if not isinstance(usual, DecisionLoss) or recipe.loss not in ("soft", "hard"):
        return usual
    if recipe.loss == "soft":
        temperature, sharpening = COOL.temperature * usual_lead(logits, usual.decision), 1.0
    else:
        temperature, sharpening = usual.temperature, np.inf
    temperature = recipe.temperature or (1.0 if recipe.in_epochs else temperature)
    return replace(usual, temperature=temperature, sharpening=sharpening, value_weight=0.0)


def recipe_objectives(
    recipe: Recipe,
    teacher: Original,
    transfer: TransferSet,
    loss: Loss,
    domain: Sequence[Box],
) -> list[Objective]:
    objectives: list[Objective] = [
        Passes(transfer, loss) if recipe.in_epochs else Imitation(transfer, loss, BATCH)
    ]
    if recipe.loss == "features":
        objectives.append(Weighted(Features(network_of(teacher.source), transfer.inputs), _FEATURES_WEIGHT))
    if recipe.transfer == "search":
        objectives.append(Weighted(Disagreements(teacher, transfer.inputs, domain, loss), _SEARCH_WEIGHT))
    return objectives


def with_labels(
    objectives: Sequence[Objective], alpha: float, rows: Samples, decision: Decision, outputs: int
) -> list[Objective]:
    """Hinton's mix: alpha times the cross-entropy with the true labels, and 1 - alpha times the rest."""
    if decision.heads:
        raise InputError("alpha mixes in one label for each row, and the decision has several heads.")
    labels_of = np.reshape(np.asarray(rows.labels), (-1, 1))
    scores = (
        decision.sign * (np.arange(outputs) == labels_of)
        if decision.threshold is None
        else decision.threshold + labels_of
    )
    hard = DecisionLoss(np.ones(outputs), decision, temperature=1.0, sharpening=np.inf, value_weight=0.0)
    labels = Passes(TransferSet.of(rows.inputs, scores, None), hard)
    return [*(Weighted(objective, 1 - alpha) for objective in objectives), Weighted(labels, alpha)]
