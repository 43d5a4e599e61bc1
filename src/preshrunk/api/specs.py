"""Properties and requirements that may be paths or objects, turned into named queries."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from preshrunk.api.paths import path_of
from preshrunk.formats.files import PathLike, suffix_of
from preshrunk.formats.runnable import Runnable, model_of
from preshrunk.formats.vnnlib.reader import read_query
from preshrunk.model.errors import InputError
from preshrunk.model.query import Query
from preshrunk.model.requirements import Requirements
from preshrunk.model.signals import Signals
from preshrunk.model.specs import Spec

if TYPE_CHECKING:  # a plain property needs none of this, and `check` should load only what it must trust
    from preshrunk.formats.requirements.queries import AppliedRequirements
    from preshrunk.problem.closed_loop import Loop

QuerySource = PathLike | Query | Requirements


def open_spec(source: QuerySource) -> Query | Requirements:
    """A file is VNN-LIB, unless its name ends in .toml."""
    if isinstance(source, Query | Requirements):
        return source
    if (path := path_of(source)) is None:
        kinds = "a VNN-LIB or requirements file, or what requirements or outputs_within gives"
        raise InputError(f"a property is {kinds}, not {type(source).__name__}.")
    if suffix_of(path) in (".onnx", ".nnet", ".c"):
        raise InputError("this is a network, where a property belongs. Are the arguments swapped?", path)
    return requirements_in(path) or read_query(path)


def requirements_in(source: object) -> Requirements | None:
    """Those that an argument is or names, if any."""
    if isinstance(source, Requirements):
        return source
    if not ((path := path_of(source)) and suffix_of(path) == ".toml"):
        return None
    from preshrunk.formats.requirements.document import read_requirements

    return read_requirements(path)


def applied(requirements: Requirements, subject: "Runnable | Loop") -> "AppliedRequirements":
    from preshrunk.formats.requirements.queries import applied_to_network, applied_to_plant

    if not isinstance(subject, Runnable):
        return applied_to_plant(requirements, subject.state_names, bool(subject.equations))
    return applied_to_network(requirements, model_of(subject))


def signals_of(sources: Iterable[object], subject: "Runnable | Loop") -> Signals | None:
    """The names from the first requirements among these arguments."""
    found = next(filter(None, map(requirements_in, sources)), None)
    return applied(found, subject).signals if found else None


def specs_of(
    sources: Sequence[QuerySource], subject: "Runnable | Loop", read: Sequence[Query | Requirements] = ()
) -> list[Spec]:
    """One for each VNN-LIB property and for each requirement, with a name of its own.

    They may be `read` already.
    """
    specs = []
    for number, source in enumerate(sources, 1):
        opened = read[number - 1] if read else open_spec(source)
        path = opened.path if isinstance(opened, Requirements) else path_of(source)
        if isinstance(opened, Query):
            specs.append(Spec(path.name if path else f"property {number}", opened, path))
        elif not opened.statements:
            raise InputError("[require] is empty, so this is only a domain. Add what must hold.", path)
        else:
            from preshrunk.problem.conditions import queries_in_a_loop

            fitted = applied(opened, subject)
            queries = fitted.queries if isinstance(subject, Runnable) else queries_in_a_loop(fitted)
            specs += [Spec(name, query, path, name) for name, query in queries.items()]
    names = Counter(spec.name for spec in specs)
    return [
        spec._replace(name=": ".join(filter(None, (str(spec.path or number), spec.requirement))))
        if names[spec.name] > 1
        else spec
        for number, spec in enumerate(specs, 1)
    ]


def open_query(source: QuerySource, subject: "Runnable | Loop | None" = None) -> Query:
    """As one query. That of a requirements file is violated where any of its requirements is."""
    if isinstance(opened := open_spec(source), Query):
        return opened
    if subject is None:
        raise InputError("requirements are about one network. Give it as NET.", opened.path)
    specs = specs_of([opened], subject)
    for spec in (
        spec for spec in specs if len(specs) > 1 and (spec.query.is_of_two_runs or spec.query.nonlinear)
    ):
        cause = (
            f"require.{spec.name} is about two runs, or is not linear. This command takes those only alone."
        )
        raise InputError(cause, spec.path)
    cases = tuple(case for spec in specs for case in spec.query.cases)
    return replace(
        specs[0].query, cases=cases, statement="; ".join(spec.query.statement or "" for spec in specs)
    )
