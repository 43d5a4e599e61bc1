"""A property, with what its user knows it by."""

from pathlib import Path
from typing import NamedTuple

from preshrunk.model.query import Query


class Spec(NamedTuple):
    name: str
    query: Query
    path: Path | None = None
    requirement: str | None = None
    """Its name in a requirements file."""
