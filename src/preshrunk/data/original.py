"""The model that is shrunk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from preshrunk.data.sampling import uniform
from preshrunk.formats.black_box import BlackBox
from preshrunk.formats.runnable import Runnable, model_of, network_of, run_on
from preshrunk.formats.samples import Samples
from preshrunk.model.activations import Clip
from preshrunk.model.arrays import Floats, in_chunks
from preshrunk.model.decision import Decision, decision_for
from preshrunk.model.ending import Ending
from preshrunk.model.image import Image
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Layer, Network, Signature, Term
from preshrunk.model.query import Box
from preshrunk.model.size import ModelSize

# A black box is asked for so many seconds, or longer if that gives fewer than so many answers.
_USUAL_SECONDS, _WANTED_CALLS, _MOST_SECONDS = 8, 16_000, 80
_FEWEST_CALLS, _MOST_CALLS = 300, 4 * 10**6
PROBES = 32
_MULTIPLICATIONS_A_SECOND = 10**10
_SECONDS_FOR_A_BATCH = 2
_LEAST_PROBABILITY = 1e-5  # trees give exactly 0, which no logit stands for


@dataclass(frozen=True, eq=False)
class Original:
    """Something that labels inputs. Training and measuring need no more of it than that."""

    source: Runnable
    calls: int | None = None
    """About how many inputs it may be asked for in all. With None, only the cost of its graph limits that."""

    limits: Clip | None = None
    """Tighter than its own, for its students' outputs."""

    @property
    def signature(self) -> Signature:
        return model_of(self.source)

    @property
    def graph(self) -> Network | None:
        """Its layers, if they can be read."""
        return None if isinstance(self.source, BlackBox) else network_of(self.source)

    @cached_property
    def work(self) -> int:
        """About how many multiplications one input costs."""
        return work_of(model_of(self.source))

    @cached_property
    def size(self) -> ModelSize:
        return ModelSize.of(self.source) if isinstance(self.source, Network) else self.source.size

    @cached_property
    def ending(self) -> Ending:
        """How its students keep their outputs in range."""
        own = self.source.ending if isinstance(self.source, BlackBox) else Ending.of(network_of(self.source))
        return replace(own, limits=self.limits) if self.limits else own

    @cached_property
    def image(self) -> Image | None:
        """What it reads, if it begins with a convolution."""
        return self.source.image if isinstance(self.source, BlackBox) else Image.of(network_of(self.source))

    @cached_property
    def skeleton(self) -> Network:
        """What every student has in common, around a single layer of no meaning."""
        scores = len(self.ending.squashes)
        body = Network.dense([np.ones((scores, self.signature.input_size))], [np.zeros(scores)])
        return self.signature.with_layers(self.ending.after(body.layers))

    @property
    def rows_at_once(self) -> float:
        """How many inputs to label between two reports of progress."""
        return max(self.calls * _SECONDS_FOR_A_BATCH // _MOST_SECONDS, 16) if self.calls else math.inf

    def kept_in_range(self, network: Network) -> Network:
        """A network like its own, with a last Clip: for `limits`, or since a runtime's sigmoid can pass 1."""
        ending, size = Ending.of(network), network.output_size
        if not self.limits and (not ending.is_squashed or isinstance(network.layers[-1].activation, Clip)):
            return network
        copy = Term(len(network.layers), Sparse.select(np.arange(size), size))
        clip = Layer((copy,), np.zeros(size), self.limits or ending.limits)
        return replace(network, layers=(*network.layers, clip))

    def decision(self, asked: str | None) -> Decision | None:
        """The rule that was asked for, or else the one that its outputs imply. None means values."""
        return decision_for(self.signature, self.ending, asked)

    def affordable(self, share: float, most: int) -> int:
        """That share of its calls, up to `most`."""
        return min(most, max(round(share * self.calls), 1)) if self.calls else most

    def outputs(self, inputs: Floats) -> Floats:
        """What the user gets from it."""
        return run_on(self.source, inputs)

    def logits(self, inputs: Floats) -> Floats:
        """Its outputs before any Softmax, which a student learns. A black box's have a mean of zero."""
        if self.graph:
            return in_chunks(self.graph.logits, inputs)
        outputs = self.outputs(inputs)
        for group in self.signature.softmax:
            own = outputs[:, group]
            if not self.signature.log_softmax:
                own = np.log(own.clip(0) + _LEAST_PROBABILITY)
            outputs[:, group] = own - own.mean(axis=1, keepdims=True)
        return outputs


def work_of(model: Network | BlackBox) -> int:
    """About how many multiplications one input costs, or could have been done in its time."""
    if isinstance(model, BlackBox):
        return 1 + int(model.seconds_each * _MULTIPLICATIONS_A_SECOND)
    return 1 + model.multiply_adds


def probed(source: Runnable, domain: Sequence[Box], samples: Samples | None) -> Runnable:
    """A black box as it shows itself on a few typical inputs. Any other source stays as it is."""
    if not isinstance(source, BlackBox):
        return source
    random = np.random.default_rng(0)
    return source.probed(
        random.choice(samples.inputs, PROBES) if samples else uniform(domain)(random, PROBES)
    )


def calls_for(box: BlackBox, timeout: float | None) -> int:
    """A budget for a black box that has been timed. It is rounded, so that a run usually repeats."""
    rate = box.threads / max(box.seconds_each, 1e-9)
    calls = max(_USUAL_SECONDS * rate, min(_WANTED_CALLS, _MOST_SECONDS * rate))
    calls = min(calls, (timeout or math.inf) * rate / 3, _MOST_CALLS)
    return max(round(2 ** (math.floor(2 * math.log2(calls) + 0.25) / 2)), _FEWEST_CALLS)
