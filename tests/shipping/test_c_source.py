"""The C against a compiler and onnxruntime."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from c_programs import (
    CHAINS,
    NETWORKS,
    chain,
    compiled,
    dense,
    integers_of,
    network_of,
    run_program,
    tool,
)
from command_files import cli

import preshrunk
from preshrunk.formats.c.bundle import CBundle
from preshrunk.formats.c.header import Interface, ProvedRegion
from preshrunk.formats.networks import as_file
from preshrunk.model.activations import Sigmoid, Sin, Tanh
from preshrunk.model.arithmetic import LIBRARY_ERROR, SOFTMAX_ABSOLUTE_ERROR, SOFTMAX_RELATIVE_ERROR
from preshrunk.model.linear import Sparse
from preshrunk.model.network import Layer, Term
from preshrunk.model.signals import Signal, Signals

KINDS = [("float32", name) for name in NETWORKS] + [("int8", name) for name in CHAINS]
KINDS += [("int16", "squashed"), ("int16", "channels_last")]
FAST = ("-O2", "-march=native", "-ffp-contract=fast")
CORTEX_M = Path(__file__).parents[2] / "examples" / "cortex_m" / "run"


def file_of(arithmetic, name):
    network = NETWORKS[name](np.random.default_rng(0))
    return as_file(network if arithmetic == "float32" else integers_of(network, arithmetic))


@pytest.mark.parametrize(("arithmetic", "name"), KINDS)
def test_the_c_computes_what_onnxruntime_does(tmp_path, arithmetic, name):
    file, random = file_of(arithmetic, name), np.random.default_rng(1)
    preshrunk.export(file, tmp_path / "model.c")
    run, size = compiled(tmp_path / "model.c", *FAST), file.network.input_size
    inputs = random.uniform(-2, 2, (3000, size)).astype(np.float32)
    inputs[-1, -1] = np.nan
    if arithmetic != "float32":
        inputs[:200] *= 10.0 ** random.uniform(-44, 38, (200, size))
        inputs[200, 0], inputs[201, 0] = np.inf, -np.inf
    ours, theirs = run(inputs, file.network.output_size), file.run(inputs).astype(np.float32)
    assert np.isnan(ours[-1]).all()
    if arithmetic == "float32":
        np.testing.assert_allclose(ours[:-1], theirs[:-1], rtol=1e-5, atol=1e-5)
    else:
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_models_link_together_and_pass_their_known_answers_under_sanitisers(tmp_path, compiler):
    kinds = [("float32", name) for name in ("curves", "pooled", "log_softmax")]
    kinds += [("int8", "channels_last"), ("int16", "squashed")]
    names = [f"net{number}" for number in range(len(kinds))]
    for name, kind in zip(names, kinds, strict=True):
        preshrunk.export(file_of(*kind), tmp_path / f"{name}.c", name=name)
    main = "".join(
        f'#include "{name}.h"\n#define {name.upper()}_NO_MAIN\n#include "{name}_test.c"\n' for name in names
    )
    main += f"int main(void) {{ return {' + '.join(f'{name}_self_test()' for name in names)} != 0; }}\n"
    (tmp_path / "main.c").write_text(main)
    flags = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
    done = run_program(compiler, tmp_path, *flags, "main.c", *(f"{name}.c" for name in names))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("arithmetic", ["float32", "int8"])
def test_the_known_answers_notice_a_wrong_computation(tmp_path, arithmetic):
    preshrunk.export(file_of(arithmetic, "chain"), source := tmp_path / "model.c")
    assert "passed" in run_program("gcc", tmp_path, "model.c", "model_test.c").stdout
    slips = {"= bias[b];": "= bias[b] * 1.001f;"} if arithmetic == "float32" else {"= sum;": "= sum + 1;"}
    source.write_text(source.read_text().replace(*slips.popitem()))
    done = run_program("gcc", tmp_path, "model.c", "model_test.c")
    assert done.returncode == 1
    assert "FAILED" in done.stdout


@pytest.mark.parametrize(
    "flag", ["-ffast-math", "-Ofast", "-ffinite-math-only", "-funsafe-math-optimizations"]
)
def test_it_refuses_to_compile_under_flags_that_break_the_proof(tmp_path, flag):
    preshrunk.export(file_of("float32", "chain"), tmp_path / "model.c")
    done = subprocess.run(
        [tool("gcc"), flag, "-fsyntax-only", tmp_path / "model.c"], capture_output=True, text=True
    )
    assert done.returncode
    assert "#error" in done.stderr


def test_the_kernels_keep_to_the_errors_that_proofs_assume(tmp_path):
    def then(activation, **ending):
        return network_of(
            [Layer((Term(0, Sparse.select(np.arange(3), 3)),), np.zeros(3), activation)], 3, **ending
        )

    random = np.random.default_rng(0)
    inputs = (random.normal(size=(300_000, 3)) * 10.0 ** random.uniform(-3, 2.3, (300_000, 1))).astype(
        np.float32
    )
    plain = dense(random, 0, 1, 1).activation
    networks = then(Sigmoid()), then(Tanh()), then(plain, softmax=((0, 1, 2),))
    for number, network in enumerate(networks):
        preshrunk.export(network, tmp_path / f"{number}.c")
        outputs, exact = compiled(tmp_path / f"{number}.c", *FAST)(inputs, 3), network(inputs)
        allowed = (
            SOFTMAX_RELATIVE_ERROR * exact + SOFTMAX_ABSOLUTE_ERROR if network.softmax else LIBRARY_ERROR / 2
        )
        assert (np.abs(outputs - exact) <= allowed).all()
        assert np.abs(outputs).max() <= 1


def test_the_header_keeps_names_as_text_and_tells_the_proved_domain(tmp_path):
    names = ["a */ int evil; /*", "a: int, evil", "line\\\nbreak ??/", "é", ""]
    signals = Signals(tuple(Signal(name, "m/*s") for name in names), tuple(map(Signal, "wxyz")))
    boxes = [preshrunk.box([0] * 5, [0.1] * 5), preshrunk.box([1] * 5, [2] * 5)]
    regions = tuple(ProvedRegion("p */\n#error", (box,)) for box in boxes)
    bundle = CBundle.of(file_of("int8", "chain"), "model", tmp_path / "model.c")
    for path, content in bundle.contents(Interface(signals, regions, "it")).items():
        path.write_bytes(content)
    (tmp_path / "main.c").write_text(
        '#include <math.h>\n#include <stdio.h>\n#include "model.h"\n'
        "int main(void) { const float at[] = {0.0f, 0.099999994f, 0.1f, 2.0f, NAN};\n"
        "for (int k = 0; k < 5; k++) { const float x[] = {at[k], at[k], at[k], at[k], at[k]};\n"
        'printf("%d%d ", model_in_domain(x), model_in_region(x, 1)); }\n'
        "return MODEL_INPUT_A_INT_EVIL + MODEL_INPUT_A_INT_EVIL_1 + MODEL_OUTPUT_Z; }\n"
    )
    done = run_program("gcc", tmp_path, "main.c")
    assert (done.stdout, done.returncode) == ("10 10 00 11 00 ", 4)


@pytest.mark.parametrize(
    ("core", "arithmetic"), [("m0", "int8"), ("m0", "float32"), ("m4", "int16"), ("m4", "float32")]
)
def test_the_known_answers_match_on_a_cortex_m(tmp_path, core, arithmetic):
    tool("arm-none-eabi-gcc"), tool("qemu-system-arm")
    preshrunk.export(file_of(arithmetic, "squashed"), tmp_path / "model.c")
    subprocess.run([CORTEX_M, core, tmp_path], check=True)
    if core == "m0" and arithmetic == "int8":
        # With no unit for them, any float operation would be a call to the compiler's library.
        alone = subprocess.check_output([CORTEX_M, core, tmp_path, "-DMODEL_INTEGERS_ONLY"], text=True)
        assert "needs:\n" in alone
        (tmp_path / "model.c").write_text((tmp_path / "model.c").read_text().replace("= sum;", "= sum + 1;"))
        assert subprocess.run([CORTEX_M, core, tmp_path], capture_output=True).returncode == 1


def test_export_refuses_what_it_cannot_cover_and_loses_nothing(tmp_path):
    random, net = np.random.default_rng(0), tmp_path / "net.onnx"
    preshrunk.save_network(network_of([dense(random, 0, 2, 2, Sin())], 2), tmp_path / "sin.onnx")
    preshrunk.save_network(chain(random), net)
    (tmp_path / "mine.h").write_text("int mine;")
    for arguments, cause in (
        ([tmp_path / "sin.onnx", "-o", tmp_path / "a.c"], "activation sin"),
        ([net, "-o", tmp_path / "mine.c"], "mine.h: this file would be overwritten"),
        ([net, "-o", tmp_path / "a.cpp"], "must end in .c"),
        ([net, "-o", tmp_path / "a.c", "--name", "a(); b"], "--name must be"),
    ):
        done = cli("export", *arguments)
        assert (done.exit_code, cause in done.stderr) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.h", "net.onnx", "sin.onnx"]
