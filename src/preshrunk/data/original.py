"""The model that is shrunk."""

from dataclasses import dataclass
from functools import cached_property

from preshrunk.formats.runnable import Runnable, network_of, run_on
from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.ending import Ending
from preshrunk.model.image import Image
from preshrunk.model.network import Network, Signature


@dataclass(frozen=True, eq=False)
class Original:
    """Something that labels inputs. Training and measuring need no more of it than that."""

    source: Runnable

    @property
    def signature(self) -> Signature:
        return network_of(self.source)

    @property
    def graph(self) -> Network:
        """Its layers, for the work that cannot do without them."""
        return network_of(self.source)

    @cached_property
    def work(self) -> int:
        """About how many multiplications one input costs."""
        return work_of(self.graph)

    @cached_property
    def ending(self) -> Ending:
        return Ending.of(self.graph)

    @cached_property
    def image(self) -> Image | None:
        """What it reads, if it begins with a convolution."""
        return Image.of(self.graph)

    def outputs(self, inputs: Floats) -> Floats:
        """What the user gets from it."""
        return run_on(self.source, inputs)

    def logits(self, inputs: Floats) -> Floats:
        """Its outputs before any Softmax, which a student learns."""
        return in_chunks(self.graph.logits, inputs)


def work_of(network: Network) -> int:
    """About how many multiplications one input costs."""
    return 1 + network.multiply_adds
