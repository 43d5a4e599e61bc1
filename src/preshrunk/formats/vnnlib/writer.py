"""A Query as VNN-LIB text, exactly, and in the plainest form that other tools read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from preshrunk.formats.files import PathLike, write_atomically
from preshrunk.formats.vnnlib.numbers import format_number, recurring_factor
from preshrunk.model.grid import Grid
from preshrunk.model.naming import input_name, output_name
from preshrunk.model.network import Tensor
from preshrunk.model.properties import Boxes, domain_query
from preshrunk.model.query import (
    And,
    Box,
    Constraint,
    DeclaredNetwork,
    Formula,
    Or,
    Query,
    conjuncts,
    disjuncts,
    input_bound,
)


def save_query(query: Query | Boxes, path: PathLike) -> None:
    """Write a property, or a box or list of boxes as a domain, to a VNN-LIB file, atomically."""
    write_atomically(path, format_query(query if isinstance(query, Query) else domain_query(query)).encode())


def format_query(query: Query) -> str:
    """VNN-LIB 2.0 if the query declares networks, and 1.0 if not."""
    query, remarks = replace(query, signals=None), list(_remarks(query))
    parts = [*conjuncts(_whole(query)), *(_one_of(grid) for grid in _grids(query) if grid.values)]
    assertions = (f"(assert {_formula(part, query)})" for part in parts)
    return "\n".join([*remarks, *_declarations(query), "", *assertions, ""])


def is_relaxed(query: Query) -> bool:
    """Whether its file takes whole numbers for real ones, as VNN-LIB 2 must within a tensor of reals."""
    return bool(query.networks) and any(grid.values is None for grid in _grids(query))


def _grids(query: Query) -> tuple[Grid, ...]:
    return query.cases[0].box.discrete if query.cases else ()


def _one_of(grid: Grid) -> Or:
    sides = (True, False)
    return Or(
        tuple(And(tuple(input_bound(grid.index, v, upper=side) for side in sides)) for v in grid.values or ())
    )


def _remarks(query: Query) -> Iterator[str]:
    """The user's own words, each on a line that it cannot leave."""
    lines = [f"The unsafe case of: {query.statement}"] * bool(query.statement)
    if query.signals:
        plain = replace(query, signals=None)
        lines += [f"{input_name(plain, i)} is {each.label}" for i, each in enumerate(query.signals.inputs)]
        lines += [f"{output_name(plain, j)} is {each.label}" for j, each in enumerate(query.signals.outputs)]
    lines += ["Whole numbers are taken for real ones here, so a counterexample may be none."] * is_relaxed(
        query
    )
    return (f"; {' '.join(line.split())}" for line in lines)


def _whole(query: Query) -> Formula:
    """The query as one formula. Where it can, that has only `or`s of `and`s, which is all some tools read."""
    cases = query.cases
    if not cases:
        zeros = (Fraction(0),) * query.input_size
        return _bounds(Box(zeros, zeros, open_lower=frozenset({0})))
    if len(cases) == 1:
        return And((_bounds(cases[0].box), cases[0].unsafe))
    if all(case.unsafe == cases[0].unsafe for case in cases):
        return And((Or(tuple(_bounds(case.box) for case in cases)), cases[0].unsafe))
    return Or(tuple(And((_bounds(case.box), way)) for case in cases for way in disjuncts(case.unsafe)))


def _bounds(box: Box) -> And:
    return And(tuple(bound for index in range(len(box.lower)) for bound in box.bounds_on(index)))


def _declarations(query: Query) -> Iterator[str]:
    if query.networks:
        yield "(vnnlib-version <2.0>)"
        yield from map(_network, query.networks)
    else:
        whole = {grid.index for grid in _grids(query) if grid.values is None}
        yield from (
            f"(declare-const X_{i} {'Int' if i in whole else 'Real'})" for i in range(query.input_size)
        )
        yield from (f"(declare-const Y_{j} Real)" for j in range(query.output_size))


def _network(network: DeclaredNetwork) -> str:
    relations = {"equal-to": network.equal_to, "isomorphic-to": network.isomorphic_to}
    nodes = [node.replace('"', '""') for node in network.hidden_nodes]
    inputs = list(network.inputs)
    for position, tensor in network.unmentioned:
        inputs.insert(position, tensor)
    clauses = [
        *(f"({relation} {other})" for relation, other in relations.items() if other),
        *(f"(declare-input {_tensor(tensor)})" for tensor in inputs),
        *(f'(declare-hidden {_tensor(t)} "{node}")' for t, node in zip(network.hidden, nodes, strict=True)),
        *(f"(declare-output {_tensor(tensor)})" for tensor in network.outputs),
    ]
    return "\n    ".join([f"(declare-network {network.name}", *clauses]) + ")"


def _tensor(tensor: Tensor) -> str:
    return f"{tensor.name} {tensor.dtype} [{','.join(map(str, tensor.fixed_shape))}]"


def _formula(formula: Formula, query: Query) -> str:
    if isinstance(formula, Constraint):
        return _comparison(formula, query)
    # The standard has no `true` or `false`, so an input is compared with itself.
    itself = f"{input_name(query, 0)} {input_name(query, 0)}"
    if isinstance(formula, And):
        parts = [_formula(part, query) for part in conjuncts(formula)]
        return f"(and {' '.join(parts)})" if parts else f"(<= {itself})"
    ways = [_formula(And((way,)), query) for way in disjuncts(formula)]
    return "\n    ".join(["(or", *ways]) + ")" if ways else f"(< {itself})"


def _comparison(constraint: Constraint, query: Query) -> str:
    keyed, bound = [*constraint.inputs, *((~j, c) for j, c in constraint.outputs)], constraint.bound
    terms = [(_variable(key, query), c) for key, c in keyed]
    # Scaling both sides turns a number such as 1/3 into one that decimals can hold.
    scale = recurring_factor(math.lcm(bound.denominator, *(c.denominator for _, c in terms)))
    operator = "<" if constraint.strict else "<="
    if all(c < 0 for _, c in terms):
        scale, operator = -scale, operator.replace("<", ">")
    left = [_product(name, c * scale) for name, c in terms if c * scale > 0]
    right = [_product(name, -c * scale) for name, c in terms if c * scale < 0]
    if bound:
        right.append(format_number(bound * scale))
    return f"({operator} {_sum(left)} {_sum(right)})"


def _variable(key: int | None, query: Query) -> str:
    """An input, an output or a nonlinear term, or with None the number 1."""
    if key is None or ~key < query.output_size:
        return "1.0" if key is None else input_name(query, key) if key >= 0 else output_name(query, ~key)

    def summand(inner: int | None, c: Fraction) -> str:
        factor = recurring_factor(c.denominator)
        text = _product(_variable(inner, query), c * factor)
        return text if factor == 1 else f"(/ {text} {format_number(Fraction(factor))})"

    sums = [
        _sum([summand(*pair) for pair in each]) for each in query.nonlinear[~key - query.output_size].sums
    ]
    return f"({'abs' if len(sums) == 1 else '*'} {' '.join(sums)})"


def _product(name: str, coefficient: Fraction) -> str:
    return name if coefficient == 1 else f"(* {format_number(coefficient)} {name})"


def _sum(terms: Sequence[str]) -> str:
    return f"(+ {' '.join(terms)})" if len(terms) > 1 else terms[0] if terms else "0.0"
