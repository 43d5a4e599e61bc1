"""One network and one method, at any size."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from preshrunk.abstraction.blocks import Bases, Replacement, replace_units
from preshrunk.abstraction.clusters import Bisimulation, DeepAbstract
from preshrunk.abstraction.linear import LinearCombination
from preshrunk.abstraction.plan import Subject
from preshrunk.abstraction.refit import Refit
from preshrunk.model.arrays import Floats
from preshrunk.model.decision import Decision
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

Method = Refit | LinearCombination | DeepAbstract | Bisimulation


@contextmanager
def in_range() -> Iterator[None]:
    """Runs a fit, and turns an overflow into an error. NumPy's own flags miss other threads of the BLAS."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise InputError("the network's values overflow on these inputs. Check their scale.") from error


@dataclass(frozen=True, eq=False)
class Abstraction:
    """A network with fewer units, and how it came from the original."""

    network: Network
    replacements: tuple[Replacement, ...] = field(repr=False)
    """One for each of the subject's blocks."""
    abstractor: "Abstractor" = field(repr=False)

    @property
    def kept(self) -> Bases:
        return tuple(replacement.kept for replacement in self.replacements)

    def activation_errors(self, inputs: Floats) -> list[Floats]:
        """For each block, what stands for its value in the small network, less the true value."""
        subject = self.abstractor.subject
        true, small = subject.network.values(inputs), self.network.values(inputs)
        return [
            replacement.restore(small[block.value]) - true[block.value]
            for block, replacement in zip(subject.blocks, self.replacements, strict=True)
        ]


class Abstractor:
    """Studies the network once. After that, each further size costs little."""

    @in_range()
    def __init__(
        self,
        network: Network,
        inputs: Floats | None,
        *,
        method: Method | None = None,
        decision: Decision | None = None,
        seed: int = 0,
    ) -> None:
        self.subject = Subject.of(network, inputs, decision, seed)
        self.method = method or Refit()
        self.plan = self.method.plan(self.subject)
        self._latest: dict[int, Replacement] = {}

    @in_range()
    def stressing(self, counterexamples: Floats) -> "Abstractor":
        """An abstractor that also fits the counterexamples, if the method refits at all."""
        if not self.plan.refit:
            return self
        stressed = copy(self)
        stressed.subject, stressed._latest = self.subject.stressing(counterexamples), {}
        stressed.plan = self.method.plan(stressed.subject)
        return stressed

    def within(self, neurons: int) -> Abstraction:
        """The abstraction with at most that many hidden neurons."""
        if neurons < (fewest := self.subject.fewest_neurons):
            raise InputError(
                f"{neurons} hidden neurons would leave a layer empty. Abstraction keeps at least {fewest} of "
                f"this network's {self.subject.network.hidden_neurons}: ask for that many or more."
            )
        return self.keeping(self.plan.choose(neurons))

    @in_range()
    def keeping(self, bases: Bases) -> Abstraction:
        for index, kept in enumerate(bases):
            if index not in self._latest or not np.array_equal(self._latest[index].kept, kept):
                self._latest[index] = self.plan.replace(index, kept)
        replacements = tuple(self._latest.values())
        network = replace_units(self.subject.network, self.subject.blocks, replacements)
        if self.plan.refit:
            network = self.plan.refit(network, replacements)
        numbers = (
            array for layer in network.layers for array in (layer.bias, *(t.map.weight for t in layer.terms))
        )
        if not all(np.isfinite(array).all() for array in numbers):
            raise FloatingPointError
        return Abstraction(network, replacements, self)


def abstract_network(
    network: Network,
    inputs: Floats | None,
    *,
    neurons: int,
    method: Method | None = None,
    decision: Decision | None = None,
    seed: int = 0,
) -> Abstraction:
    """The network with at most `neurons` hidden neurons, fitted on `inputs`. The default method is Refit."""
    return Abstractor(network, inputs, method=method, decision=decision, seed=seed).within(neurons)
