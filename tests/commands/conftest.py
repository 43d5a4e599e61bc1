import pytest
from command_files import DIFFERENCE, write_chain, write_property


@pytest.fixture
def net(tmp_path):
    return write_chain(tmp_path / "net.onnx", *DIFFERENCE)


@pytest.fixture
def holds(tmp_path):
    return write_property(tmp_path / "holds.vnnlib", "(>= Y_0 1.5)")


@pytest.fixture
def violated(tmp_path):
    return write_property(tmp_path / "violated.vnnlib", "(>= Y_0 0.75)")
