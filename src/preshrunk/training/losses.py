"""How far a student's logits are from its teacher's, row by row."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.training.scales import own_scale, shared_scale

# Temperature (as a share of the teacher's usual lead over its second choice), sharpening and value weight.
_SHARP = 0.2, 8.0, 0.3
_SOFT = 0.1, 1.0, 0.03


@dataclass(frozen=True, eq=False)
class ValueLoss:
    """Squared error, in units of `scale`."""

    scale: Floats

    @property
    def output_units(self) -> Floats:
        return np.diag(self.scale)

    def __call__(self, logits: jax.Array, wanted: jax.Array) -> jax.Array:
        return jnp.square((logits - wanted) / self.scale).mean(axis=1)


@dataclass(frozen=True, eq=False)
class DecisionLoss:
    """Cross-entropy with the teacher's sharpened choice, and squared error to keep the outputs' units."""

    scale: Floats
    decision: Decision
    temperature: float
    sharpening: float
    """1 gives soft labels, and infinity hard ones."""
    value_weight: float

    @property
    def output_units(self) -> Floats:
        """The outputs may move far together, while a tiny move between them changes the decision."""
        size = len(self.scale)
        return min(3 * self.temperature, self.scale[0]) * np.eye(size) + self.scale[0] / size

    def __call__(self, logits: jax.Array, wanted: jax.Array) -> jax.Array:
        coldness = self.decision.sign / self.temperature
        if self.sharpening == np.inf:
            choice = jax.nn.one_hot((coldness * wanted).argmax(axis=1), wanted.shape[1])
        else:
            choice = jax.nn.softmax(self.sharpening * coldness * wanted)
        cross_entropy = -(choice * jax.nn.log_softmax(coldness * logits)).sum(axis=1)
        return cross_entropy + self.value_weight * ValueLoss(self.scale)(logits, wanted)


Loss = ValueLoss | DecisionLoss


def loss_for(logits: Floats, decision: Decision | None, soft: bool = False) -> Loss:
    """The loss for a teacher with this sample of logits. Soft targets get more out of few real inputs."""
    if decision is None:
        return ValueLoss(own_scale(logits))
    scale = shared_scale(logits)
    scores = np.sort(decision.sign * logits, axis=1)
    lead = float(np.median(scores[:, -1] - scores[:, -2]))
    temperature, sharpening, value_weight = _SOFT if soft else _SHARP
    return DecisionLoss(scale, decision, temperature * max(lead, 1e-3 * scale[0]), sharpening, value_weight)
