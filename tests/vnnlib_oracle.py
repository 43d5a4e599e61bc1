"""Random VNN-LIB formulas as nested lists, and their meaning, with no code shared with the reader."""

import math
import operator
from fractions import Fraction
from functools import reduce
from itertools import combinations, pairwise

INPUTS, OUTPUTS = ["X_0", "X_1", "X_2"], ["Y_0", "Y_1"]
NUMBERS = ["-1", "-0.5", "0", "0.0", ".5", "5e-1", "1", "+1.", "2"]
GRID = [Fraction(n, 2) for n in range(-3, 4)]
COMPARISONS = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}


def evaluate(expression, values):
    if isinstance(expression, str):
        names = {"true": True, "false": False, **values}
        return names[expression] if expression in names else Fraction(expression)
    head, arguments = expression[0], [evaluate(argument, values) for argument in expression[1:]]
    if head in COMPARISONS:
        return all(COMPARISONS[head](a, b) for a, b in pairwise(arguments))
    return {
        "and": lambda: all(arguments),
        "or": lambda: any(arguments),
        "not": lambda: not arguments[0],
        "=>": lambda: arguments[-1] or not all(arguments[:-1]),
        "distinct": lambda: all(a != b for a, b in combinations(arguments, 2)),
        "+": lambda: sum(arguments),
        "-": lambda: reduce(operator.sub, arguments) if arguments[1:] else -arguments[0],
        "*": lambda: math.prod(arguments),
        "/": lambda: reduce(operator.truediv, arguments),
    }[head]()


def random_term(rng, depth):
    if depth == 0 or rng.random() < 0.6:
        return rng.choice(rng.choice([INPUTS, OUTPUTS, NUMBERS]))
    head = rng.choice("+-*/")
    if head == "*":
        return ["*", *rng.sample([rng.choice(NUMBERS), random_term(rng, depth - 1)], 2)]
    if head == "/":
        return ["/", random_term(rng, depth - 1), rng.choice(["2", "-3"])]
    return [head, *(random_term(rng, depth - 1) for _ in range(rng.randint(1, 3)))]


def random_formula(rng, depth):
    roll = rng.random()
    if roll < 0.02:
        return rng.choice(["true", "false"])
    if depth and roll < 0.7:
        head = rng.choice(["and", "or", "or", "or", "not", "=>"])
        count = 1 if head == "not" else rng.randint(1 + (head == "=>"), 3)
        return [head, *(random_formula(rng, depth - 1) for _ in range(count))]
    head = rng.choice([*COMPARISONS, "<=", ">=", "distinct"])
    if rng.random() < 0.5:
        return [head, *rng.sample([rng.choice(INPUTS), rng.choice(NUMBERS)], 2)]
    return [head, *(random_term(rng, 2) for _ in range(2 if head == "!=" else rng.choice([2, 2, 3])))]


def random_assertions(rng):
    assertions = [["<=", "-1", name, "1"] for name in INPUTS]
    assertions += [random_formula(rng, 3) for _ in range(rng.randint(1, 3))]
    return rng.sample(assertions, len(assertions))


def random_values(rng):
    """On a coarse grid, so that points often lie exactly on a boundary."""
    return {name: rng.choice(GRID[1:-1] if rng.random() < 0.9 else GRID) for name in INPUTS + OUTPUTS}


def as_text(expression):
    return expression if isinstance(expression, str) else f"({' '.join(map(as_text, expression))})"


def declare(inputs, outputs):
    """All on one line, so that tests can count lines easily."""
    names = [f"X_{i}" for i in range(inputs)] + [f"Y_{j}" for j in range(outputs)]
    return "".join(f"(declare-const {name} Real)" for name in names) + "\n"


def as_file(assertions):
    return declare(len(INPUTS), len(OUTPUTS)) + "\n".join(as_text(["assert", each]) for each in assertions)


def is_unsafe(query, inputs, outputs):
    x, y = [Fraction(value) for value in inputs], [Fraction(value) for value in outputs]
    return any(case.box.contains(x) and case.unsafe.holds(x, y) for case in query.cases)


def is_unsafe_at(query, values):
    return is_unsafe(query, [values[name] for name in INPUTS], [values[name] for name in OUTPUTS])
