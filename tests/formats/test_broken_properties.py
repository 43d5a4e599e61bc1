"""A broken property gets an error with its line and cause, and never a crash."""

import random
import re

import pytest
from vnnlib_oracle import as_file, declare, random_assertions

from preshrunk.formats.vnnlib.reader import parse_query
from preshrunk.formats.vnnlib.writer import format_query
from preshrunk.model.errors import InputError
from preshrunk.problem.vacuity import why_vacuous
from preshrunk.problem.wording import describe

V1 = declare(1, 1) + "(assert (<= 0 X_0 1))\n"
V2 = """(vnnlib-version <2.0>) (declare-network f (declare-input A real [1,2]) (declare-output P real [2]))
(assert (and (<= 0 A[0,0] 1) (== A[0,0] A[0,1])))
"""
ENDS = "(declare-input B real [1,2]) (declare-output Q real [2])"

BROKEN = [
    (V1 + "(assert (or\n(<= Y_0 1)\n(<= Y_1 1)))", 5, "'Y_1' is not declared"),
    (V1 + "(assert (and\n(<= 0 Y_0 Z)))", 4, "'Z' is not declared"),
    (V1 + '(set-info :a "b\nc") ; (\n(assert (<= Y_0\n(^ X_0 Y_0)))', 6, "exponent must be a whole number"),
    (V1 + "(assert (<= (/ 1 Y_0) 1))", 3, "divides by a variable"),
    (V1 + "(assert (<= (/ Y_0 (- 1 1)) 1))", 3, "divides by zero"),
    (V1 + "(assert (<= (sin Y_0) 1))", 3, "is not a term"),
    (V1 + "(assert (<= Y_0 1)\n(assert (<= Y_0 2))", 3, "never closed"),
    (V1 + "\n(assert (<= Y_0 1)))", 4, "closes nothing"),
    (V1 + "# comment", 3, "comments start with ';'"),
    (V1 + "(assert (<= Y_0 1) (<= Y_0 2))", 3, "one condition"),
    (V1 + "(assert (Y_0 <= 1))", 3, "operator must come first"),
    (V1 + "(assert (or))", 3, "wrong number of arguments"),
    (V1 + "(assert (!= Y_0 1 2))", 3, "ambiguous"),
    (V1 + "(assert (<= Y_0 0,5))", 3, "'0,5' is not a number"),
    (V1 + "(assert (<= Y_0 1_0))", 3, "'1_0' is not a number"),
    (V1 + "(assert (<= Y_0 -inf))", 3, "not a real number"),
    (V1 + "(assert (<= -Y_0 1))", 3, "To negate a variable"),
    (V1 + "(assert (<= Y_0 1e999999999))", 3, "limited to 1200"),
    (V1 + f"(assert (<= Y_0 {'1' * 5000}))", 3, "limited to 1200"),
    (V1 + "(assert (<= Y_0 (* 1e300 1e300)))", 3, "larger than 1.8e308"),
    (V1 + "(assert (<= (* 1e-300 X_0) 1e300))", 3, "larger than 1.8e308"),
    (V1 + f"(assert (<= Y_0 (* {'1e-1000 ' * 1000})))", 3, "3,000 digits"),
    (V1 + "(assert " + "(not " * 100_000, 3, "nest more than 200"),
    (V1 + "(push 1)", 3, "not a command"),
    (V1 + "(check-sat)\n(assert (<= Y_0 1))", 4, "unclear whether"),
    (V1 + "(declare-const X_0 Real)", 3, "declared twice"),
    (V1 + "(declare-const X_1 Bool)", 3, "Use Real"),
    (V1 + "(declare-const speed Real)", 3, "neither an input"),
    (V1 + "(declare-const Y_999999999 Real)", None, "Y_1 is not declared"),
    (V1 + "(declare-const X_1 Real)\n(assert (>= X_1 X_0))", 3, "X_1 has no upper bound"),
    (V1 + "(declare-const X_1 Real)(assert (or (<= 0 X_1 1) (<= X_1 -5)))", 3, "lower bound in one alt"),
    (V1 + f"(declare-network g {ENDS})", 3, "can't be mixed"),
    (V1.encode("utf-16").decode(errors="replace"), 1, "not UTF-8"),
    ("; nothing", None, "no input is declared"),
    ("(vnnlib-version <3.0>)", 1, "not supported"),
    (V2 + "(assert (<= P[2] 0))", 3, "does not fit the shape [2]"),
    (V2 + "(assert (<= A[1] 0))", 3, "does not fit the shape [1, 2]"),
    (V2 + "(assert (<= P 0))", 3, "does not fit the shape [2]"),
    (V2 + f"(declare-network g (equal-to h) {ENDS})", 3, "an earlier network"),
    (V2 + f"(declare-network g (equal-to f) {ENDS.replace('real', 'float32')})", 3, "shapes and types"),
    (V2 + f"(declare-network g (isomorphic-to f) {ENDS.replace('[2]', '[3]')})", 3, "the shapes of f"),
    (V2 + f"(declare-network g {ENDS.replace('Q', 'P')})", 3, "P is declared twice"),
    (V2 + f"(declare-network g {ENDS}\n(declare-hidden H real [2]))", 4, "should look like"),
    (V2 + f"(declare-network g {ENDS.replace('1,2', '99999,99999')})", 3, "limit of 10,000,000"),
    (V2 + f"(declare-network g {ENDS})", 3, "B[0,0] has no lower bound"),
]


@pytest.mark.parametrize(("text", "line", "cause"), BROKEN, ids=[cause for _, _, cause in BROKEN])
def test_error_names_the_file_the_line_and_the_cause(text, line, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as caught:
        parse_query(text, "p.vnnlib")
    assert (caught.value.path, caught.value.line) == ("p.vnnlib", line)
    assert len(str(caught.value)) < 250


@pytest.mark.parametrize("other", ["(<= Y_0 {})", "(<= X_0 0.{})"])
def test_the_deepest_nesting_allowed_fits_on_the_stack(other):
    formula = "(<= Y_0 0)"
    for depth in range(198):
        formula = f"({('and', 'or')[depth % 2]} {other.format(depth + 100)} {formula})"
    query = parse_query(f"{V1}(assert {formula})")
    assert why_vacuous(query) is None
    assert describe(query)
    assert format_query(query)


def mutate(text, rng):
    tokens = re.findall(r"\s+|[()\[\],]|[^\s()\[\],]+", text)
    extras = ["(", ")", "()", '"', "|", ";", "[", "]", "\0", "é", "1e308", "1e-320", "٣", "-", "0", " "]
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(tokens))
        tokens[start : start + rng.choice([0, 1, 1, 1, 5])] = rng.choices(
            tokens + extras * 3, k=rng.randint(0, 2)
        )
    return "".join(tokens)


def test_mutated_files_are_read_or_refused():
    rng, read = random.Random(0), 0
    second = f'{V2}(declare-network g (equal-to f) {ENDS} (declare-hidden H real [] "h"))'
    second += "(assert (== B[0,0] B[0,1] (* 2 A[0,0]))) (assert (> H (- P[1] Q[0])))"
    for number in range(4000):
        text = mutate(second if number % 2 else as_file(random_assertions(rng)), rng)
        try:
            query = parse_query(text)
        except InputError as error:
            assert error.line is None or 1 <= error.line <= text.count("\n") + 1
            continue
        read += 1
        why_vacuous(query)
        assert describe(query)
        assert parse_query(format_query(query)).networks == query.networks
    assert 100 < read < 2000
