"""A teacher whose function is known, and a study of it."""

import csv

from command_files import write_chain, write_property

MAGNITUDES = (
    [
        [[1, 0], [-1, 0], [0, 1], [0, -1], [0.01, 0.01], [0.01, -0.01]],
        [[1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0]],
    ],
    [[0] * 6, [0, 0]],
)
"""Y_0 = |X_0| and Y_1 = |X_1|. The last two neurons do nothing."""
SQUARE = ((-1, 1), (-1, 1))

_SHARED = """
network = "net.onnx"
properties = ["holds.vnnlib", "=violated.vnnlib"]
domain = [-1, 1]
decision = "argmax"
preset = "thesis"
loss = "squared"
samples = 256
rate = 0.02
epochs = 40
"""


def write_study(folder, text):
    write_chain(folder / "net.onnx", *MAGNITUDES)
    write_property(folder / "holds.vnnlib", "(>= Y_0 3)", SQUARE)
    write_property(folder / "=violated.vnnlib", "(>= Y_0 0.3)", SQUARE)
    (folder / "study.toml").write_text(_SHARED + text)
    return folder / "study.toml"


def read_table(folder):
    with (folder / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def without_times(folder):
    return [{key: value for key, value in row.items() if "seconds" not in key} for row in read_table(folder)]


def networks_in(folder):
    return {path.name: path.read_bytes() for path in (folder / "networks").glob("*.onnx")}
