"""Branch and bound on a network and a query. docs/architecture.md explains the method."""

from preshrunk.verifier.one_pass import OnePass
from preshrunk.verifier.preparing import kernels_for, prepare
from preshrunk.verifier.solving import solve

__all__ = ["OnePass", "kernels_for", "prepare", "solve"]
