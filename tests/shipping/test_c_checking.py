"""A certificate is judged against the numbers and the code of a C file."""

import re

import numpy as np
import pytest
from c_programs import NETWORKS, compiled, integers_of, run_program
from command_files import DIFFERENCE, cli, write_chain, write_property, write_standard

import preshrunk
from preshrunk.formats.c.tokens import UnrecognisedCodeError
from preshrunk.formats.networks import as_file, decode_network


@pytest.fixture(scope="module")
def proved(tmp_path_factory):
    """The text of the C of |X_0 - X_1|, and a function that checks that it is under 1.5 for any text."""
    folder = tmp_path_factory.mktemp("c")
    net, spec = (
        write_chain(folder / "net.onnx", *DIFFERENCE),
        write_property(folder / "p.vnnlib", "(>= Y_0 1.5)"),
    )
    preshrunk.verify(net, spec, arithmetic="float32", certificate=folder / "p.cert")
    preshrunk.export(net, folder / "model.c")

    def check(text):
        (folder / "edited.c").write_bytes(text.encode())
        return cli("check", folder / "edited.c", spec, folder / "p.cert")

    return (folder / "model.c").read_text(), check


def edited(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def test_layout_comments_and_harmless_weights_may_change(proved):
    text, check = proved
    bare = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    for harmless in (
        text,
        "\ufeff// Licence: é\n" + text.replace("\n", "\r\n").replace("    ", "\t"),
        bare.replace("0, ", "0 /* a\nb */ ,"),
        edited(text, "-0x1p+0f", "-1.125f"),
    ):
        assert check(harmless).stdout.startswith("accepted")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("    0x1p+0f,", "    0x1p+1f,", "written for another network"),
        ("-0x1p+0f", "-1.1f", "not exactly a value of float"),
        ("-0x1p+0f", "-0x1p+0f * 2", "do not make a network"),
        ("values[i] < 0.0f ? 0.0f", "values[i] < 0.0f ? 1.0f", "`1.0f` where `0.0f` belongs"),
        ("i += 4", "i + = 4", "not recognised"),
        ("#include <stdint.h>", "#include <stdint.h>\n#define relu(a, b)", "not recognised"),
        ("#include <stdint.h>", '#include "stdint.h"', "not recognised"),
        ("    relu(work_0, 2);", "    // \\\n    relu(work_0, 2);", "can hide code"),
        ("    relu(work_0, 2);", "    // ??/\n    relu(work_0, 2);", "can hide code"),
        ("    relu(work_0, 2);", "    if (inputs[0] < 0.5f) relu(work_0, 2);", "not recognised"),
        ("#endif\n\n#include <float.h>", "#endif /*\n*/ #include <float.h>", "not recognised"),
        ("copy(work_1, outputs, 2);", "copy(work_0, outputs, 2);", "not recognised"),
        ("float work_0[2];", "float work_0[1];", "not recognised"),
        ("copy(work_1, outputs, 2);\n}", "copy(work_1, outputs, 2);\n}\nint other;", "end of the file"),
    ],
)
def test_any_other_change_is_rejected(proved, old, new, cause):
    text, check = proved
    done = check(edited(text, old, new))
    assert (done.exit_code, done.stdout[:8], cause in done.stdout) == (1, "rejected", True)


@pytest.mark.parametrize(
    ("arithmetic", "name"),
    [("float32", "pooled"), ("float32", "curves"), ("int8", "channels_last"), ("int8", "squashed")],
)
def test_no_changed_token_goes_unnoticed(tmp_path, arithmetic, name):
    """It is refused, or else it is read as the network that a compiler makes of it."""
    random = np.random.default_rng(0)
    network = NETWORKS[name](random)
    preshrunk.export(
        as_file(network if arithmetic == "float32" else integers_of(network, arithmetic)), tmp_path / "m.c"
    )
    text = re.sub(r"/\*.*?\*/", "", (tmp_path / "m.c").read_text(), flags=re.DOTALL)
    text = re.sub(r"\{([-+.,\w\s]*)\};", lambda table: "{" + "".join(table[1].split()) + "};", text)
    code = [token for token in re.finditer(r"\{[-+.,\w]*\};|\w+|\S", text) if not token[0].endswith("};")]
    calls = [token for token in code if token.start() > text.rindex("KERNEL") or "window_" in token[0]]
    for token in (*random.choice(code, 10), *random.choice([t for t in calls if t[0][-1].isdigit()], 25)):
        other = re.sub(r"\d+$", lambda n: str(int(n[0]) + 1), token[0]) if token[0][-1].isdigit() else ""
        changed = text[: token.start()] + other + text[token.end() :]
        try:
            file = decode_network(changed.encode(), "m.c")
        except UnrecognisedCodeError:
            continue
        points, source = random.normal(size=(20, file.network.input_size)), tmp_path / f"{token.start()}.c"
        source.write_text(changed)
        outputs = compiled(source)(points, file.network.output_size)
        np.testing.assert_allclose(outputs, file.run(points), rtol=1e-4, atol=1e-4)


def test_export_writes_only_what_it_proves_of_the_c(tmp_path):
    net, out = write_chain(tmp_path / "net.onnx", *DIFFERENCE), tmp_path / "out" / "model.c"
    holds, fails = (
        write_standard(tmp_path / f"{k}.vnnlib", f"(>= P[0,0] {k})", "float32") for k in (1.5, 0.5)
    )
    done = cli("export", net, holds, fails, "-o", out)
    assert (done.exit_code, "0.5.vnnlib: sat" in done.stdout, out.parent.exists()) == (1, True, False)
    assert cli("export", net, "-o", out).exit_code == 0
    assert "model_in_domain" not in out.with_suffix(".h").read_text()
    assert cli("export", net, holds, "-o", out).exit_code == 0
    assert "model_in_domain" in out.with_suffix(".h").read_text()


def test_requirements_give_the_header_its_names_and_its_domain(tmp_path):
    (tmp_path / "r.toml").write_text(
        'version = 1\n[inputs]\nload = { range = [0, 9], integer = true, unit = "kN" }\n'
        "gear = { values = [0.1, 2] }\n[outputs]\ngap = {}\nexcess = {}\n"
        '[require]\nsmall = "if load >= 5 then gap <= 9"\nrises = "increasing(excess, load)"\n'
    )
    net = write_chain(tmp_path / "net.onnx", *DIFFERENCE)
    assert preshrunk.export(net, tmp_path / "model.c", tmp_path / "r.toml")
    header = (tmp_path / "model.h").read_text()
    assert "MODEL_INPUT_LOAD = 0, /* load (kN); proved from 0.0 to 9.0, at whole numbers only */" in header
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\n'
        "int main(void) { const float x[][2] = {{1, 0.1f}, {9, 2}, {1.5f, 2}, {1, 1}, {10, 2}};\n"
        'for (int k = 0; k < 5; k++) printf("%d", model_in_region(x[k], 0));\nreturn 0; }\n'
    )
    assert run_program("gcc", tmp_path, "main.c").stdout == "11000"
