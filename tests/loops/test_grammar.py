"""Conditions in the language that plants and requirements share, against Python's own reading."""

import itertools
import re

import numpy as np
import pytest

from preshrunk.formats.equations import parse_equations
from preshrunk.formats.equations.expressions import Extra, Vocabulary, parse_expression
from preshrunk.formats.equations.program import Program
from preshrunk.model.errors import InputError

NAMES = {"x": 0, "y": 1, "h[0]": 2, "h[1]": 3}
POINTS = list(itertools.product([-1.0, 0.0, 2.0], repeat=4))
OURS = Vocabulary("It is no input.", {"rises": Extra(2, True), "slope": Extra(2, False)})


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("0 <= x < y + 1", lambda x, y, *h: 0 <= x < y + 1),
        ("not x > 0 and y != 0 or h[1] == 2", lambda x, y, *h: (not x > 0 and y != 0) or h[1] == 2),
        ("if x >= 0 and y > 0 then h[0] ≥ 0", lambda x, y, *h: not (x >= 0 and y > 0) or h[0] >= 0),
        (
            "if x < 0 then 1 else if y < 0 then 2 else 3 + x",
            lambda x, y, *h: 1 if x < 0 else 2 if y < 0 else 3 + x,
        ),
        ("2 * (if true then x else y) - -y", lambda x, y, *h: 2 * x + y),
        ("(x > 0) == (y > 0) or false", lambda x, y, *h: (x > 0) == (y > 0)),
    ],
)
def test_conditions_mean_what_they_do_in_python(text, meaning):
    program = Program(4)
    function = program.function([parse_expression(text, "k", NAMES, program)])
    assert function.run(np.array(POINTS))[:, 0].tolist() == [meaning(*point) for point in POINTS]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + 1", "column 1: this must be a condition"),
        ("x and y > 0", "column 3: what 'and' is given must be a condition"),
        ("(x > 0) + 1 > 0", "column 9: what '+' is given must be a number"),
        ("(if x > 0 then 1) > 0", "needs its 'else'"),
        ("x = 1", "Did you mean '=='?"),
        ("h[2] > 0", "There are h[0] to h[1]"),
        ("pressure > 0", "It is no input."),
        ("rises(x)", "takes 2 argument(s)"),
        ("slope(x, y)", "must be a condition"),
        ("not " * 70 + "true", "nesting"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_expression(text, "k", NAMES, Program(4), OURS, condition=True)


def test_words_of_the_language_may_still_be_names():
    text = 'states = ["if", "not"]\ncontrols = ["or"]\n[next]\nif = "not - or"\nnot = "if * 2"'
    assert parse_equations(text).step.run(np.array([[1.0, 5.0, 2.0]])).tolist() == [[3.0, 2.0]]
