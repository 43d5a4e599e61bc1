import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import preshrunk
from preshrunk.data.original import Original
from preshrunk.formats.networks import save_network
from preshrunk.model.activations import Relu
from preshrunk.model.linear import Convolution, Dense, Sparse
from preshrunk.model.network import Layer, Network, Tensor, Term
from preshrunk.model.window import Window
from preshrunk.training.convolutional import Layout, convolutional_student
from preshrunk.training.imitation import TransferSet


def teacher_of(shape, channels_last=False):
    """Two channels. It tells whether the first is the brighter."""
    ones, size = (1,) * len(shape), int(np.prod(shape))
    flat = dict.fromkeys(("kernel_shape", "strides", "dilations"), ones)
    window = Window(input_shape=shape, pads_before=(0,) * len(shape), pads_after=(0,) * len(shape), **flat)
    order = np.arange(2 * size).reshape(size, 2).T.ravel()
    wiring = [Layer((Term(0, Sparse.select(order, 2 * size)),), np.zeros(2 * size))] * channels_last
    first = Term(len(wiring), Convolution(np.eye(2).reshape(2, 2, *ones), window))
    last = Term(len(wiring) + 1, Dense(np.eye(2).repeat(size, axis=1)))
    layers = (*wiring, Layer((first,), np.zeros(2 * size), Relu()), Layer((last,), np.zeros(2)))
    image = Tensor("image", ("n", *shape, 2) if channels_last else ("n", 2, *shape))
    return Network(layers, (image,), (Tensor("scores", ("n", 2)),))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from([(40,), (1, 33), (9, 14), (28, 28), (4, 5, 6)]), st.booleans(), st.integers(1, 3000))
def test_a_student_keeps_to_its_budget_for_any_image(shape, channels_last, neurons):
    teacher = teacher_of(shape, channels_last)
    if layout := Layout.within(Original(teacher), neurons):
        inputs = np.random.default_rng(0).random((8, teacher.input_size))
        transfer = TransferSet(inputs, teacher.logits(inputs), np.ones(8))
        student = convolutional_student(Original(teacher), layout, transfer, 0)
        assert 0.7 * neurons < student.hidden_neurons == layout.neurons <= neurons
        assert np.isfinite(student(inputs)).all()
    else:
        assert neurons < 400


def test_a_channels_last_teacher_gets_a_convolutional_drop_in(tmp_path):
    save_network(teacher_of((6, 6), channels_last=True), tmp_path / "net.onnx")
    random = np.random.default_rng(0)
    images = random.random((400, 6, 6, 2)) / 2 + np.eye(2)[np.arange(400) % 2, None, None] / 2
    options = {"robust_on": images[:60], "epsilon": 0.05, "channels": [2], "training_steps": 200}
    result = preshrunk.shrink(tmp_path / "net.onnx", [], tmp_path / "out", timeout_each=60, **options)
    assert result.network.hidden_widths == (2 * 3 * 3,)
    assert "Conv" in {node.op_type for node in onnx.load(result.path).graph.node}
    (scores,) = onnxruntime.InferenceSession(result.path).run(
        ["scores"], {"image": images.astype(np.float32)}
    )
    assert (scores.argmax(axis=1) == np.arange(400) % 2).all()
    assert result.robustness.small.proved.value == 1


@pytest.mark.parametrize("channels", [[], [0], [10**6]])
def test_impossible_channels_are_refused(channels):
    with pytest.raises(preshrunk.InputError, match="no empty layer"):
        Layout.exactly(Original(teacher_of((6, 6))), channels, ())
