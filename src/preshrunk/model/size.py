"""What a model costs to store and to run."""

from dataclasses import dataclass

from preshrunk.model.activations import Identity, MaxPool, Square
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Network


@dataclass(frozen=True)
class ModelSize:
    """A figure is None where it cannot be told, as the neurons of a tree ensemble cannot."""

    hidden_widths: tuple[int, ...] | None = None
    parameters: int | None = None
    """Weights and biases."""
    multiply_adds: int | None = None
    """For one input."""

    @staticmethod
    def of(network: Network) -> "ModelSize":
        """That of a network.

        A channel has one bias. Sparse maps are wiring, and the squares that spell out a product no neurons.
        """
        parameters = multiply_adds = 0
        for layer in network.layers:
            maps = [term.map for term in layer.terms if not isinstance(term.map, Sparse)]
            parameters += sum(linear.weight.size for linear in maps) + (len(maps[0].weight) if maps else 0)
            multiply_adds += sum(linear.outputs * linear.weight[0].size for linear in maps)
        hidden = network.layers[: network.output_layer]
        widths = tuple(
            each.size
            for each in hidden
            if not (isinstance(each.activation, Identity | MaxPool | Square) or each.is_quantiser)
        )
        return ModelSize(widths or network.hidden_widths, parameters, multiply_adds)

    @property
    def hidden_neurons(self) -> int | None:
        return None if self.hidden_widths is None else sum(self.hidden_widths)

    def beside(self, original: "ModelSize") -> str:
        """Such as "64 neurons, from 256; 2,000 parameters, from 20,000; 1,900 multiply-adds"."""
        parts = []
        for name, words in (
            ("hidden_neurons", "neuron"),
            ("parameters", "parameter"),
            ("multiply_adds", "multiply-add"),
        ):
            ours, theirs = getattr(self, name), getattr(original, name)
            parts.append(
                f"{ours:,} {words}{'s' * (ours != 1)}" + ("" if theirs is None else f", from {theirs:,}")
            )
        return "; ".join(parts)
