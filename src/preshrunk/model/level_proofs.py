"""What a proof by levels adds to the steps of any proof. docs/certificates.md says what each means."""

from preshrunk.model.certificate import EXACT, Proof

# Such a proof has no exact steps, so their kind is free. Its subject is then the level at which a zonotope
# ends, or BY_LEVELS in the step that opens the case.
SYMBOLS = EXACT
BY_LEVELS = -1

TIGHTEN = -1
"""The subject of a COMBINE step that moves one neuron's bound, and refutes no group."""

STEEP_CHORD = 0.55
"""A ReLU is bounded from below by z where its chord is steeper than this, and else by 0.

On sri_resnet and oval21, 0.55 left less of a gap than 0.5 or 2/3, and on yolo as much.
"""

FULL_REACH = 2**30
_SHORT_REACH = 1


def reaches_up_to(reach: int) -> list[int]:
    """The reaches of back-substitution that a BOUNDS step tries, in order."""
    return [_SHORT_REACH, reach] if reach > _SHORT_REACH else [reach] * (reach > 0)


def has_levels(proof: Proof) -> bool:
    """Whether any of its cases is proved by levels."""
    return bool(((proof.steps["kind"] == SYMBOLS) & (proof.steps["subject"] == BY_LEVELS)).any())
