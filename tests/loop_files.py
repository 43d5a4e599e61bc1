"""A small closed loop whose runs can be worked out by hand."""

from command_files import write_chain

DRIFT = """\
states = ["x", "v"]
controls = ["u"]

[next]
x = "x + v"
v = "v + u"
"""

BRAKE = ([[[0, 1], [0, -1]], [[-0.5, 0.5]]], [[0, 0], [0]])
"""u = -v / 2. With DRIFT, step k has v / 2^k and x + (2 - 2 / 2^k) v."""


def write_plant(folder, text=DRIFT):
    (folder / "plant.toml").write_text(text, encoding="utf-8")
    return folder / "plant.toml"


def write_controller(folder):
    return write_chain(folder / "controller.onnx", *BRAKE)
