import numpy as np
import pytest
from onnx_graphs import is_exact, run
from random_graphs import RandomGraph

from preshrunk.formats.networks import load_network, save_network


@pytest.mark.parametrize("seed", range(250))
def test_import_and_export_compute_what_onnxruntime_does(seed, tmp_path):
    random = RandomGraph(seed)
    path = random.g.save(tmp_path, *random.outputs)
    file = load_network(path)
    inputs = random.normal(3, file.network.input_size).astype(np.float32)
    expected = run(path.read_bytes(), file.network, inputs)
    close = pytest.approx(expected, abs=1e-4 * max(1, float(np.abs(expected).max())))
    assert file.notes == ()
    assert file.network(inputs) == close
    assert file.run(inputs) == close

    save_network(file.network, tmp_path / "copy.onnx")
    copy = load_network(tmp_path / "copy.onnx").network
    assert run((tmp_path / "copy.onnx").read_bytes(), copy, inputs) == close
    assert is_exact(copy)
    assert (copy.inputs, copy.outputs) == (file.network.inputs, file.network.outputs)
    assert (copy.softmax, copy.log_softmax) == (file.network.softmax, file.network.log_softmax)
