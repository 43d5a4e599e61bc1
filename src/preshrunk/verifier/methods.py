"""The ways to verify. Making one loads no kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from preshrunk.model.certificate import Proof
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network
from preshrunk.model.query import Query
from preshrunk.model.verification import Verification


@dataclass(frozen=True)
class BranchAndBound:
    """Split inputs or neurons, and drop each region that a bound proves safe.

    The default, and the fastest. It takes every network, and is sound, and complete up to rounding.
    """

    def check(self, network: Network) -> None:
        """Raise InputError for a network that the method cannot take."""

    def prepare(self, announce: Callable[[str], None], inputs: Network | int | None = None) -> None:
        """Load the kernels for this network, for a small one with so many inputs, or for any small one."""
        import_module("preshrunk.verifier.solving")  # so that the search loads off the clock too
        from preshrunk.verifier.preparing import kernels_for, prepare

        prepare(announce, kernels_for(inputs))

    def solve(self, network: Network, query: Query, **settings: Any) -> Verification:
        from preshrunk.verifier.solving import solve

        return solve(network, query, **settings)


@dataclass(frozen=True)
class WithCertificates(BranchAndBound):
    """Branch and bound that keeps its proof, or starts from an earlier certificate, or both."""

    record: bool = True
    reuse: Proof | None = None

    def solve(self, network: Network, query: Query, **settings: Any) -> Verification:
        return super().solve(network, query, record=self.record, reuse=self.reuse, **settings)


@dataclass(frozen=True)
class OnCluster(BranchAndBound):
    """A kind of branch and bound, with the workers of a Dask client in place of its threads."""

    method: BranchAndBound
    client: Any

    def prepare(self, announce: Callable[[str], None], inputs: Network | int | None = None) -> None:
        from preshrunk.verifier.cluster.sending import prepare_workers

        self.method.prepare(announce, inputs)
        if isinstance(inputs, Network):
            prepare_workers(self.client, inputs, announce)

    def solve(self, network: Network, query: Query, **settings: Any) -> Verification:
        # A call that asks for one thread is a small one on the side.
        return self.method.solve(
            network, query, cluster=None if settings.get("threads") == 1 else self.client, **settings
        )


@dataclass(frozen=True)
class Enumeration:
    """Geometric path enumeration with star sets: check each affine part of the network.

    Pick it to count them. It takes piecewise linear networks, and is sound, and complete up to rounding.
    """

    def check(self, network: Network) -> None:
        for layer in network.layers:
            if not layer.activation.is_piecewise_linear:
                name = type(layer.activation).__name__
                raise InputError(
                    f"enumeration needs a piecewise linear network, and this one has a {name} layer. "
                    "The default method and `bounds` take it."
                )

    def prepare(self, announce: Callable[[str], None], inputs: Network | int | None = None) -> None:
        from preshrunk.verifier.enumeration.paths import call_kernels
        from preshrunk.verifier.preparing import prepare

        BranchAndBound().prepare(announce, inputs.input_size if isinstance(inputs, Network) else inputs)
        prepare(announce, call_kernels)

    def solve(self, network: Network, query: Query, **settings: Any) -> Verification:
        from preshrunk.verifier.enumeration.paths import solve_by_enumeration

        return solve_by_enumeration(network, query, **settings)


VerifyingMethod = BranchAndBound | Enumeration
DEFAULT_METHOD = BranchAndBound()
METHODS: dict[str, VerifyingMethod] = {"branch-and-bound": DEFAULT_METHOD, "enumerate": Enumeration()}


def method_of(given: VerifyingMethod | str) -> VerifyingMethod:
    if isinstance(given, VerifyingMethod):
        return given
    if isinstance(given, str) and given in METHODS:
        return METHODS[given]
    raise InputError(f"method must be {' or '.join(METHODS)}, not {given!r}.")


def load_verifier(
    announce: Callable[[str], None],
    method: VerifyingMethod = DEFAULT_METHOD,
    inputs: Network | int | None = None,
) -> None:
    method.prepare(announce, inputs)
