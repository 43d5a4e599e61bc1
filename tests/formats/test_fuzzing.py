"""Damaged copies of good files. Each is read, or refused with a plain error, and no forgery is accepted."""

import os
import random
import re
import zlib
from contextlib import suppress

import pytest
from command_files import SUM, write_chain

import preshrunk
from preshrunk import InputError
from preshrunk.formats.plants import load_plant

ROUNDS = int(os.environ.get("FUZZING_ROUNDS", 80))
REQUIREMENTS = """version = 1
decision = "argmax"
[inputs]
a = { range = [0, 2.5], unit = "m" }
n = { values = [0, 1, 4], integer = true }
[outputs]
y = { size = 2 }
[require]
one = "if a >= 1 and not n == 4 then abs(y[0] - 2 * y[1]) / 3 <= max(a, 9) or decision != y[1]"
two = "increasing(y[0], a) and lipschitz(y[0] + y[1], n) <= 1e1"
three = "(y[0] - n) * a ^ 2 < 99"
"""
PLANT = """version = 1
states = ["x", "v"]
controls = ["u"]
period = 0.1
substeps = 2
observations = ["x - v", 1.5]
[definitions]
push = "clip(u, -1, 1) / (2 + cos(x))"
[disturbances]
w = [-0.1, 0.1]
[derivatives]
x = "v + w"
v = "if x > 0 then push - x ^ 3 else sqrt(1 + v * v)"
"""
WORDS = [
    "",
    "0",
    "-1",
    "1e400",
    "1e-400",
    "nan",
    "inf",
    "9" * 400,
    "true",
    "[]",
    "{}",
    '"',
    "(" * 300,
    "\n",
    "\0",
    "é",
]


def mutants(text):
    """With a few tokens dropped, swapped, repeated or replaced."""
    tokens = re.findall(r"[\w.]+|\s+|.", text, re.S)
    for seed in range(ROUNDS):
        chance, changed = random.Random(seed), list(tokens)
        for _ in range(chance.choice([1, 1, 2, 4])):
            at = chance.randrange(len(changed))
            changed[at] = chance.choice([chance.choice(tokens), chance.choice(WORDS), changed[at] * 2])
        yield "".join(changed)


@pytest.fixture
def net(tmp_path):
    return write_chain(tmp_path / "net.onnx", *SUM)


def survivors(path, text, read):
    """How many of the mutants are read. Any error but an InputError fails the test."""
    path.write_text(text, encoding="utf-8")
    read()
    count = 0
    for mutant in mutants(text):
        path.write_text(mutant, encoding="utf-8")
        with suppress(InputError):
            read()
            count += 1
    return count


def test_requirements(net, tmp_path):
    path = tmp_path / "r.toml"
    assert (
        0 < survivors(path, REQUIREMENTS, lambda: preshrunk.verify(net, path, timeout=1, threads=1)) < ROUNDS
    )


def test_plants(tmp_path):
    path = tmp_path / "plant.toml"
    assert 0 < survivors(path, PLANT, lambda: load_plant(path)) < ROUNDS


def test_nnet(net, tmp_path):
    preshrunk.save_network(preshrunk.load_network(net).network, path := tmp_path / "net.nnet")
    assert 0 < survivors(path, path.read_text(), lambda: preshrunk.load_network(path)) < ROUNDS


@pytest.mark.parametrize(
    ("true", "false"),
    [
        ("increasing(y, a)", "decreasing(y, a)"),
        ("y < 1.6 or y > 1.9", "y < 1.6 or y > 2.1"),
        ("y <= 4.1", "y <= 3.9"),
    ],
)
def test_certificates(tmp_path, true, false):
    net = write_chain(tmp_path / "net.onnx", [[[1, 1], [1, 1]], [[2, -1]]], [[0, -1], [-1]])
    inputs = {name: {"range": [0, 2], "integer": "or" in true} for name in "ab"}
    holds, fails = (
        preshrunk.requirements(inputs=inputs, outputs=["y"], require={"it": each}) for each in (true, false)
    )
    path = tmp_path / "it.cert"
    assert preshrunk.verify(net, holds, certificate=path).verdict == "unsat"
    assert preshrunk.verify(net, fails).verdict == "sat"
    first, header, body = path.read_bytes().split(b"\n", 2)
    for seed, mutant in enumerate(mutants(header.decode())):
        chance, tables = random.Random(seed), bytearray(zlib.decompress(body))
        for _ in range(chance.randrange(4) * (seed % 2)):
            tables[chance.randrange(len(tables))] = chance.choice([0, 1, 2, 127, 128, 255])
        path.write_bytes(b"\n".join([first, header if seed % 2 else mutant.encode(), zlib.compress(tables)]))
        with suppress(InputError):
            assert not preshrunk.check(net, fails, path)
