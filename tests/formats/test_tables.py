"""Samples and instance lists."""

import gzip
import io
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from preshrunk.formats.instances import read_instances
from preshrunk.formats.samples import read_samples
from preshrunk.model.errors import InputError
from preshrunk.model.network import Network, Tensor

INPUTS, LABELS = [[0.5, -1.25], [2, 0.001]], [1, 0]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "file"

    return save


def taking(inputs, outputs=2):
    return Network.dense([np.zeros((outputs, inputs))], [np.zeros(outputs)])


def dumped(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("0.5,-1.25\n2,1e-3", None),
        ("\ufeff0.5, -1.25,\r\n\r\n,,\r\n# a note\r\n2, 1E-03,\r\n", None),
        ("sep=;\nMesures, été\n\nx;y\n0,5;-1,25\n2;0,001\n", None),
        ('"0,5","-1,25"\n"2","0,001"\n', None),
        ("Run number 7\n  0.5   -1.25\n  2     0.001\n", None),
        (",0,1\n0,0.5,-1.25\n1,2.0,0.001\n", None),
        ("Label\ta\tb\n1\t0.5\t-1.25\n0\t2\t0.001\n", LABELS),
        ("# a,b,y\n0.5,-1.25,1.0\n2,0.001,0.0\n", LABELS),
        ("Samples, with labels, 2 of them\na,b,label\n0.5,-1.25,1\n2,0.001,0\n", LABELS),
        ("id|a|b|class\nfirst|0.5|-1.25|1\nsecond|2|0.001|0\n", LABELS),
        ("label,a,id,b\n1,0.5,7,-1.25\n0,2,8,0.001\n", LABELS),
        ("X_1,X_0\n−1.25,0.5\n0.001,2\n", None),
        ("Two runs, of a, pump\ntime,x2,Y_0,x1\n9:00,-1.25,7,0.5\n9:05,0.001,7,2\n", None),
        ("Runs, of a pump\nX_1,X_0\nm/s,m\n-1.25,0.5\n0.001,2\n", None),
        (dumped(np.savez, x=INPUTS, y=[[0.3, 1], [2, 1]]), None),
        ("day,X_0,X_1,label,remark\n2024-01-31,0.5,-1.25,1,fine\n2024-02-01,2,0.001,0,too hot\n", LABELS),
        (gzip.compress(b"0.5,-1.25\n2,1e-3"), None),
        (dumped(np.save, np.asfortranarray(INPUTS).reshape(2, 1, 2)), None),
        (dumped(np.savez, INPUTS), None),
        (dumped(np.savez_compressed, x=INPUTS, y=LABELS), LABELS),
        (dumped(np.savez, X=INPUTS, y=np.eye(2)[LABELS]), LABELS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_samples_as_people_save_them(saved, content, labels):
    samples = read_samples(saved(content), taking(2))
    assert samples.inputs.tolist() == INPUTS
    assert labels == (None if samples.labels is None else samples.labels.tolist())


def test_columns_that_are_named_after_the_inputs_go_by_name(saved):
    network = replace(taking(2), inputs=(Tensor("speed", ("n", 1)), Tensor("Y", ("n", 1))))
    samples = read_samples(saved("y,note,Speed\n-1.25,ok,0.5\n0.001,ok,2"), network)
    assert (samples.inputs.tolist(), samples.labels) == (INPUTS, None)


def test_the_targets_of_a_single_output_are_not_labels(saved):
    samples = read_samples(saved("x0,x1,target\n0.5,-1.25,0.7\n2,0.001,-3"), taking(2, outputs=1))
    assert (samples.inputs.tolist(), samples.labels) == (INPUTS, None)


@pytest.mark.parametrize("samples", [(), (1,), (5,)])
def test_channels_last_are_not_flattened_for_a_network_that_has_them_first(saved, samples):
    network = replace(taking(48), inputs=(Tensor("image", ("n", 3, 4, 4)),))
    images = np.random.default_rng(0).random((*samples, 3, 4, 4))
    assert np.array_equal(
        read_samples(saved(dumped(np.save, images)), network).inputs.ravel(), images.ravel()
    )
    with pytest.raises(InputError, match=re.escape("axes [4, 4, 3], but the network takes [3, 4, 4]")):
        read_samples(saved(dumped(np.save, np.moveaxis(images, -3, -1))), network)


def test_random_tables_read_back_exactly(saved):
    rng = np.random.default_rng(0)
    for _ in range(100):
        values = rng.normal(size=rng.integers(1, 6, 2)) * 10.0 ** rng.integers(-8, 8)
        separator = rng.choice(list(",;\t| "))
        header = [[f"input_{n}" for n in range(values.shape[1])]] * rng.integers(2)
        text = "\n".join(separator.join(map(str, row)) for row in header + values.tolist())
        assert (read_samples(saved(text), taking(values.shape[1])).inputs == values).all()


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("0.5,O.3\n1,2", 1, "'O.3' in column 2"),
        ("1,2\n\n3,nan", 3, "'nan' in column 2"),
        ("1,2\n#N/A,4", 2, "'#N/A' in column 1"),
        ("1,2\n1_0,4", 2, "'1_0' in column 1"),
        ("1,2\n,4", 2, "column 1 is empty"),
        ("1,2\n3", 2, "has 1 values"),
        ("1,2,0\n3,4,1", 1, "call labels 'label'"),
        ('"1,234.5","2,345.6"\n1,2', 1, "'1,234.5' in column 1"),
        ("id,a,b\n1,2,3\nTotal,2,3", 3, "'Total' is no sample"),
        ("a,b,y\n1,5%,0", 2, "'5%' in column 2"),
        ("5%,7%\n1,2", 1, "'5%' in column 1"),
        ("a,b,label\n1,2,1\n3,4,2", None, "labels run from 1 to 2, but the outputs from 0 to 1"),
        ("a,label\n3,1", 2, "1 columns of inputs"),
        ("1,250;2\n3;4", 1, "decimals or thousands"),
        ("7;2\n3;1.250", 2, "decimals or thousands"),
        ("label,a,b\n1,0.5,\n0,2,", 2, "1 columns of inputs"),
        ("0.5;2\n3;4,5", 2, "decimals or thousands"),
        ("0,1\n0.5,0.25", 1, "a header or a sample"),
        ("1,2\n0.5,0.25", 1, "a header or a sample"),
        ("a,b\n1,NA\n1,2.5", 2, "'NA' in column 2"),
        ("a,b\nNA,NA\n1,2.5", 2, "'NA' in column 1"),
        ("X_0,Y_0\n1,2.5", 2, "'y_0' could be an input or an output"),
        ("a,target\n1,2.5", 2, "'target' could be an input or an output"),
        ("a,X_0\n1,2.5", 2, "only 'x_0' can be matched"),
        ("a,sex,b\n1,male,2.5", 2, "3 columns of inputs ('a', 'sex', 'b')"),
        ("a,b,label\n1,2,0.5", None, "the label 0.5"),
        ("a,b", None, "no rows of numbers"),
        (dumped(np.save, np.zeros((2, 3))), None, "shape [2, 3]"),
        (dumped(np.save, [[0, 0], [0, np.inf]]), None, "sample 1"),
        (dumped(np.save, np.zeros((0, 2))), None, "no samples"),
        (dumped(np.save, np.array([[{}, {}]])), None, "holds object values"),
        (dumped(np.save, np.zeros((2, 2)))[:-1], None, "cut short"),
        (dumped(np.save, np.zeros((2, 2))).replace(b"2), }" + b" " * 9, b"9999999999), }"), None, "limit"),
        (dumped(np.savez, a=INPUTS, b=LABELS), None, "holds 'a', 'b'"),
        (dumped(np.savez, x=INPUTS, y=[1]), None, "labels of the shape [1]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_or_ambiguous_samples(saved, content, line, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as caught:
        read_samples(saved(content), taking(2))
    assert caught.value.line == line


@pytest.mark.parametrize(
    "text",
    [
        "my nets/a.onnx,/p.vnnlib,1.5\nb.onnx,q.vnnlib",
        "\ufeffRuns of b.onnx, 2024\r\n\r\nonnx;vnnlib;timeout\r\n"
        "my nets\\a.onnx;/p.vnnlib;1,5\r\n;;\r\nb.onnx;q.vnnlib;",
        '# c.onnx,r.vnnlib,9\n"my nets/a.onnx", "/p.vnnlib", 1.5\n#c.onnx,r.vnnlib,9\nb.onnx , q.vnnlib\n',
        "Property\tExpected\tTimeout (s)\tNetwork\n/p.vnnlib\tsat\t1.5\tmy nets/a.onnx\nq.vnnlib\t\t\tb.onnx",
    ],
)
def test_instance_lists_as_people_save_them(saved, tmp_path, text):
    assert [(each.network, each.spec, each.timeout) for each in read_instances(saved(text))] == [
        (tmp_path / "my nets" / "a.onnx", Path("/p.vnnlib"), 1.5),
        (tmp_path / "b.onnx", tmp_path / "q.vnnlib", None),
    ]


def test_an_instance_keeps_its_text_and_its_line(saved, tmp_path):
    networks = "[('f', 'a.onnx'), ('g', 'b.onnx')]"
    (instance,) = read_instances(saved(f'onnx,vnnlib\n\n"{networks}",./p.vnnlib'))
    assert (instance.onnx, instance.vnnlib, instance.line) == (networks, "./p.vnnlib", 3)
    assert instance.network == {"f": tmp_path / "a.onnx", "g": tmp_path / "b.onnx"}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a.onnx\nb.onnx,q.vnnlib,5", 1, "property is missing"),
        ("a.onnx,p.vnnlib,5\n,q.vnnlib,5", 2, "network is missing"),
        (",p.vnnlib\nb.onnx,q.vnnlib", 1, "network is missing"),
        ("a.onnx,p.vnnlib,soon", 1, "'soon' is not a positive number"),
        ("a.onnx,p.vnnlib,0", 1, "'0' is not a positive number"),
        ("a.onnx,p.vnnlib,1,5", 1, "has 4 cells"),
        ("onnx,vnnlib,timeout\na.onnx,p.vnnlib,1,5", 2, "has 4 cells"),
        ("a.onnx;p.vnnlib;1,200", 1, "decimals or thousands"),
        ("a.onnx;p.vnnlib;1.200", 1, "decimals or thousands"),
        ("onnx,vnnlib,timeout", None, "no row names a network"),
    ],
)
def test_broken_instance_lists(saved, text, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read_instances(saved(text))
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("read", "content"),
    [
        (lambda path: read_samples(path, taking(2)), b'title\nid;a;b;label\n7;"0,5";-1e3;1\n8;2;0,25;0\n'),
        (lambda path: read_samples(path, taking(2)), dumped(np.save, INPUTS)),
        (lambda path: read_samples(path, taking(2)), dumped(np.savez_compressed, x=INPUTS, y=LABELS)),
        (read_instances, b"onnx,vnnlib,timeout\na.onnx,p.vnnlib,5\n\"[('f','a.onnx')]\",q.vnnlib,1.5\n"),
    ],
    ids=["csv", "npy", "npz", "instances"],
)
def test_mutated_files_are_read_or_refused(saved, read, content):
    rng, refused = random.Random(0), 0
    for _ in range(600):
        mutated = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(mutated))
            mutated[start : start + rng.randint(0, 2)] = [rng.choice([rng.randrange(256), *content[:80:7]])]
        try:
            read(saved(bytes(mutated)))
        except InputError:
            refused += 1
    assert 0 < refused < 600
