"""A property in plain words."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from preshrunk.model.naming import input_name, named_terms, output_name
from preshrunk.model.query import And, Box, Constraint, Formula, Query, conjuncts, disjuncts

_MAX_LISTED = 6
_MAX_DEPTH = 3


def describe(query: Query) -> str:
    """What the property demands, in a sentence or a few. Long lists are cut short, and numbers rounded."""
    cases = query.cases
    if query.statement:
        return query.statement
    if not cases:
        return "It demands nothing, because its input region is empty."
    if all(case.unsafe == cases[0].unsafe for case in cases):
        return _sentence([case.box for case in cases], cases[0].unsafe, query)
    shown = [_sentence([case.box], case.unsafe, query) for case in cases[:2]]
    rest = len(cases) - len(shown)
    return " ".join(
        shown + [f"It makes demands in {rest:,} more input region{'s' * (rest > 1)}."] * (rest > 0)
    )


def _sentence(boxes: Sequence[Box], unsafe: Formula, query: Query) -> str:
    parts = conjuncts(unsafe)
    on_inputs = [part for part in parts if isinstance(part, Constraint) and not part.outputs]
    others = [part for part in parts if not isinstance(part, Constraint) or part.outputs]
    region = "; or ".join(_box(box, query) for box in boxes[:2])
    if len(boxes) > 2:
        region += f"; or in {len(boxes) - 2:,} more such box{'es' * (len(boxes) > 3)}"
    if on_inputs:
        region += f", with {in_words(And(tuple(on_inputs)), query)}"
    if not others:
        return f"It covers the inputs where {region}, and sets no condition on the outputs."
    return f"Where {region}, {_demand(others, query)}."


def _demand(unsafe: Sequence[Formula], query: Query) -> str:
    ways = disjuncts(unsafe[0]) if len(unsafe) == 1 else []
    if ranking := _ranking(ways, query):
        name, largest, strict = ranking
        extreme = "smallest" if largest else "largest"
        return f"{name} must be the {extreme} output{'' if strict else ', with no tie'}"
    if ranking := _ranking(unsafe, query):
        name, largest, strict = ranking
        extreme = "largest" if largest else "smallest"
        return f"{name} must never be the {extreme} output{' on its own' if strict else ', even in a tie'}"
    if ways and all(isinstance(way, Constraint) for way in ways):
        needs = [_comparison(way.negated(), query) for way in ways if isinstance(way, Constraint)]
        return f"{_listed(needs, 'and')} must hold"
    return f"it must never happen that {in_words(And(tuple(unsafe)), query)}"


def _ranking(parts: Sequence[Formula], query: Query) -> tuple[str, bool, bool] | None:
    """If the parts put one output above each other one, or below: its name, which, and whether strictly."""
    if len(parts) < 2 or len(parts) != query.output_size - 1 or len(query.networks) > 1:
        return None
    pairs, strictness = [], set()
    for part in parts:
        if not isinstance(part, Constraint) or part.inputs or part.bound or len(part.outputs) != 2:
            return None
        (larger, first), (smaller, second) = sorted(part.outputs, key=lambda term: term[1])
        if first != -second:
            return None
        pairs.append((larger, smaller))
        strictness.add(part.strict)
    larger_ones, smaller_ones = map(set, zip(*pairs, strict=True))
    one, others = sorted((larger_ones, smaller_ones), key=len)
    if len(one) > 1 or len(others) < len(parts) or len(strictness) > 1:
        return None
    return output_name(query, min(one)), one is larger_ones, strictness.pop()


def _box(box: Box, query: Query) -> str:
    size = len(box.lower)
    if size <= 2 * _MAX_LISTED:
        return _joined([_interval(box, index, query) for index in range(size)], "and")
    lower, upper = box.outer
    radius = (upper / 2 - lower / 2).max()
    fixed = sum(low == high for low, high in zip(box.lower, box.upper, strict=True))
    return (
        f"the {size:,} inputs lie in a box that reaches at most {radius:.6g} from its centre "
        f"(values from {lower.min():.6g} to {upper.max():.6g}{f'; {fixed:,} fixed' if fixed else ''})"
    )


def _interval(box: Box, index: int, query: Query) -> str:
    name, low, high = input_name(query, index), box.lower[index], box.upper[index]
    for grid in (grid for grid in box.discrete if grid.index == index and low < high):
        kind = "a whole number" if grid.values is None else "one of its values"
        return f"{name} is {kind} from {_number(low)} to {_number(high)}"
    if low == high:
        return f"{name} = {_number(low)}"
    opening, closing = "(" if index in box.open_lower else "[", ")" if index in box.open_upper else "]"
    return f"{name} is in {opening}{_number(low)}, {_number(high)}{closing}"


def in_words(formula: Formula, query: Query, depth: int = 0) -> str:
    """A condition, in the query's own names. Brackets go around all but the outermost `and` or `or`."""
    if isinstance(formula, Constraint):
        return _comparison(formula, query)
    word = "and" if isinstance(formula, And) else "or"
    parts: Sequence[Formula] = conjuncts(formula) if word == "and" else disjuncts(formula)
    if len(parts) <= 1:
        return in_words(parts[0], query, depth) if parts else "0 = 0" if word == "and" else "0 = 1"
    if depth == _MAX_DEPTH:
        return "(...)"
    text = _listed(_phrases(parts, word, query, depth), word)
    return f"({text})" if depth else text


def _phrases(parts: Sequence[Formula], word: str, query: Query, depth: int) -> list[str]:
    """A phrase for each part. The two halves of an equality make one."""
    phrases: list[str] = []
    for previous, part in zip([None, *parts], parts, strict=False):
        if word == "and" and _make_an_equality(previous, part):
            phrases[-1] = phrases[-1].replace("<=", "=").replace(">=", "=")
        else:
            phrases.append(in_words(part, query, depth + 1) if len(phrases) < _MAX_LISTED else "")
    return phrases


def _make_an_equality(first: Formula | None, second: Formula) -> bool:
    if not isinstance(second, Constraint) or second.strict:
        return False
    return first == replace(second.negated(), strict=False)


def _comparison(constraint: Constraint, query: Query) -> str:
    terms, bound = named_terms(query, constraint), constraint.bound
    flipped = all(c < 0 for _, c in terms)
    if flipped:
        terms, bound = [(name, -c) for name, c in terms], -bound
    operator = (">" if flipped else "<") + ("" if constraint.strict else "=")
    left = _sum([(name, c) for name, c in terms if c > 0])
    right = _sum([(name, -c) for name, c in terms if c < 0])
    if not right:
        return f"{left or 0} {operator} {_number(bound)}"
    offset = f" {'+' if bound > 0 else '-'} {_number(abs(bound))}" if bound else ""
    return f"{left} {operator} {right}{offset}"


def _sum(terms: Sequence[tuple[str, Fraction]]) -> str:
    shown = [name if c == 1 else f"{_number(c)} {name}" for name, c in terms[:_MAX_LISTED]]
    return " + ".join(shown + ["..."] * (len(terms) > _MAX_LISTED))


def _listed(phrases: Sequence[str], word: str) -> str:
    hidden = len(phrases) - _MAX_LISTED
    return _joined([*phrases[:_MAX_LISTED], f"{hidden:,} more"] if hidden > 0 else phrases, word)


def _joined(phrases: Sequence[str], word: str) -> str:
    return phrases[0] if len(phrases) == 1 else f"{', '.join(phrases[:-1])} {word} {phrases[-1]}"


def _number(value: Fraction) -> str:
    return f"{float(value):.10g}"
