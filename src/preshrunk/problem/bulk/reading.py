"""Which problems can be taken in bulk. This loads nothing that an ordinary proof does not need."""

from preshrunk.formats.networks import NetworkFile
from preshrunk.model.activations import MaxPool
from preshrunk.model.bulk import BulkLayer
from preshrunk.model.query import constraints_of
from preshrunk.problem.binding import Problem
from preshrunk.problem.levels.sizes import unrolled_weights

_MOST_UNROLLED = 2**23


def layers_in_bulk(problem: Problem) -> tuple[BulkLayer, ...] | None:
    """Layers with the outputs of the posed network, for one ONNX file with products."""
    source, *others = problem.sources
    if type(problem) is not Problem or others:  # a closed loop poses more than its controller
        return None
    if not isinstance(source, NetworkFile) or problem.has_tail:
        return None
    network, cases = source.network, problem.query.cases
    if unrolled_weights(network) > _MOST_UNROLLED or not all(any(constraints_of(c.unsafe)) for c in cases):
        return None
    if any(isinstance(layer.activation, MaxPool) for layer in network.layers):
        return None
    return source.in_bulk([case.box for case in cases], problem.arithmetic == "float32")
