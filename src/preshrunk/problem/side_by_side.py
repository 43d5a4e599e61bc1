"""Several networks as one."""

from collections.abc import Sequence

import numpy as np

from preshrunk.model.assembly import append_network
from preshrunk.model.errors import InputError
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Layer, Network, Term


def side_by_side(networks: Sequence[Network]) -> Network:
    """The network whose inputs are all of theirs, joined in order, and whose outputs are too."""
    if len(networks) == 1:
        return networks[0]
    are_logarithms = {network.log_softmax for network in networks if network.softmax}
    if len(are_logarithms) > 1:
        raise InputError("one network ends in Softmax and another in LogSoftmax. Export them alike.")
    input_size = sum(network.input_size for network in networks)
    output_size = sum(network.output_size for network in networks)
    layers: list[Layer] = []
    ends: list[Term] = []
    softmax: list[tuple[int, ...]] = []
    first_input = first_output = 0
    for network in networks:
        own_inputs = Sparse.select(np.arange(network.input_size) + first_input, input_size)
        layers.append(Layer((Term(0, own_inputs),), np.zeros(network.input_size)))
        append_network(layers, network, len(layers))
        ends.append(Term(len(layers), Sparse.place(network.output_size, first_output, output_size)))
        softmax += [tuple(index + first_output for index in group) for group in network.softmax]
        first_input += network.input_size
        first_output += network.output_size
    return Network(
        (*layers, Layer(tuple(ends), np.zeros(output_size))),
        tuple(tensor for network in networks for tensor in network.inputs),
        tuple(tensor for network in networks for tensor in network.outputs),
        tuple(softmax),
        any(are_logarithms),
    )
