import contextlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx_graphs import is_exact, outline

from preshrunk.formats.networks import load_network, save_network
from preshrunk.formats.nnet import format_nnet, parse_nnet
from preshrunk.model.activations import Tanh
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network

TEXT = """// café
2,2,1,2,
2,2,1,
0,
0,-10,
4,10,
1,0,100,
2,5,3,
1,2,
-1,0.5,
0.5,
0,
2,-4,
1,
"""


def by_the_definition(inputs):
    scaled = (np.clip(inputs, [0, -10], [4, 10]) - [1, 0]) / [2, 5]
    hidden = np.maximum(scaled @ np.array([[1, 2], [-1, 0.5]]).T + [0.5, 0], 0)
    return (hidden @ [[2], [-4]] + 1) * 3 + 100


def load(folder, content):
    (folder / "a.nnet").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_network(folder / "a.nnet")


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("latin-1").rstrip(),
        TEXT.replace(",\n", " \n\n").replace(",", ", "),
    ],
)
def test_limits_and_normalisation_apply_however_the_text_is_saved(content, tmp_path):
    file = load(tmp_path, content)
    inputs = np.random.default_rng(0).normal(size=(50, 2)) * 8
    assert file.network(inputs) == pytest.approx(by_the_definition(inputs))
    assert file.run(inputs) == pytest.approx(by_the_definition(inputs))
    assert not is_exact(file.network)


def test_lone_zeros_mean_no_limits_and_no_normalisation(tmp_path):
    file = load(tmp_path, "1,2,1,2\n2,1,1\n0\n0\n0\n0\n0\n3,4\n5\n")
    assert (outline(file.network), file.run([-100, 1]).item()) == ("Dense:Identity", -291)


@pytest.mark.parametrize(("name", "start"), [("b.nnet", b"//"), ("b.nnet.gz", b"\x1f\x8b")])
def test_limits_survive_writing(name, start, tmp_path):
    save_network(load(tmp_path, TEXT).network, tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    inputs = np.array([[-50, 50], [2, 3]])
    assert load_network(tmp_path / name).run(inputs) == pytest.approx(by_the_definition(inputs))


@given(st.data(), st.lists(st.integers(1, 4), min_size=2, max_size=4))
def test_weights_round_trip_bit_for_bit(data, sizes):
    finite = st.floats(allow_nan=False, allow_infinity=False)
    weights = [
        data.draw(arrays(float, shape, elements=finite)) for shape in zip(sizes[1:], sizes, strict=False)
    ]
    biases = [data.draw(arrays(float, size, elements=finite)) for size in sizes[1:]]
    copy, notes = parse_nnet(format_nnet(Network.dense(weights, biases)))
    assert notes == ()
    for layer, weight, bias in zip(copy.layers, weights, biases, strict=True):
        assert np.array_equal(layer.terms[0].map.weight, weight)
        assert np.array_equal(layer.bias, bias)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-1,0.5,", "-1,", ":10: expected 2 numbers for layer 1's weights"),
        ("-1,0.5,", "-1,abc,", ":10: expected layer 1's weights"),
        ("-1,0.5,", "-1,nan,", ":10: there is a NaN"),
        ("2,-4,\n1,", "2,-4,", ":13: the file ends before layer 2's biases"),
        ("2,-4,\n1,", "2,-4,\n1,\n1,", ":15: there are more rows"),
        ("2,5,3,", "2,0,3,", ":8: a range is zero"),
        ("4,10,", "-4,10,", ":6: an input's limits"),
        ("\n2,2,1,\n", "\n3,2,1,\n", ":3: expected 3 layer sizes"),
    ],
)
def test_errors_name_the_line(old, new, message, tmp_path):
    with pytest.raises(InputError, match=f"a.nnet{message}"):
        load(tmp_path, TEXT.replace(old, new))


def test_what_the_format_cannot_hold_is_refused(tmp_path):
    plain = Network.dense([np.eye(2)] * 2, [np.zeros(2)] * 2)
    for network in (
        Network.dense([np.eye(2)] * 2, [np.zeros(2)] * 2, Tanh()),
        replace(plain, softmax=((0, 1),)),
    ):
        with pytest.raises(InputError, match="Save the network as"):
            save_network(network, tmp_path / "a.nnet")


def test_damaged_text_parses_or_gets_an_input_error():
    rng = np.random.default_rng(0)
    pieces = ["", ",", "\n", "0", "-", ".", "e308", "e-320", "9" * 30, "inf", "//", "x", "\0"]
    for _ in range(2000):
        characters = list(TEXT)
        for place in rng.integers(len(TEXT), size=rng.integers(1, 4)):
            characters[place] = pieces[rng.integers(len(pieces))] + characters[place] * rng.integers(2)
        with contextlib.suppress(InputError):
            assert all(np.isfinite(layer.bias).all() for layer in parse_nnet("".join(characters))[0].layers)


def test_a_shared_nnet_matches_its_onnx_twin(shared):
    folder = shared / "data/controllers/single_pendulum"
    text, binary = (load_network(folder / f"controller_single_pendulum.{kind}") for kind in ("nnet", "onnx"))
    inputs = np.random.default_rng(0).normal(size=(20, 2))
    assert text.run(inputs) == pytest.approx(binary.run(inputs), abs=1e-3)
