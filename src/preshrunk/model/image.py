"""The image that a network's first convolution reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from preshrunk.model.activations import Identity
from preshrunk.model.linear import Convolution, Sparse
from preshrunk.model.network import Layer, Network, Term
from preshrunk.model.window import Window

_FEWEST_POSITIONS = 16


@dataclass(frozen=True, eq=False)
class Image:
    """What a teacher's first convolution reads."""

    shape: tuple[int, ...]
    wiring: tuple[Layer, ...]
    """The teacher's layers that only reorder, pad or scale its input on the way there."""

    @staticmethod
    def of(teacher: Network) -> "Image | None":
        """The image that the network reads, or None unless it begins with a convolution."""
        for index, layer in enumerate(teacher.layers):
            match layer.terms:
                case [Term(source, Convolution(window=window))] if source == index:
                    image = Image(window.input_shape, teacher.layers[:index])
                    return image if window.input_positions >= _FEWEST_POSITIONS else None
                case [Term(map=Sparse())] if layer.activation == Identity():
                    continue
            break
        return None

    def windows(self, strides: Sequence[int]) -> list[Window]:
        """The windows of successive convolutions. Neighbours overlap by half, so none needs pooling."""
        windows, shape = [], self.shape
        for stride in strides:
            steps = [min(stride, length) for length in shape]
            pads = [
                step + -length % step if step > 1 else 0 for step, length in zip(steps, shape, strict=True)
            ]
            window = Window(
                input_shape=shape,
                kernel_shape=tuple(2 * step if step > 1 else 1 for step in steps),
                strides=tuple(steps),
                dilations=(1,) * len(shape),
                pads_before=tuple(pad // 2 for pad in pads),
                pads_after=tuple(pad - pad // 2 for pad in pads),
            )
            windows.append(window)
            shape = window.output_shape
        return windows
