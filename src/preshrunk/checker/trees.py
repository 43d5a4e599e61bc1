"""The walk through one case's tree of steps, whatever holds the bounds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from preshrunk.model.certificate import FOCUS, LEAF

_MOST_PENDING_BYTES = 2**30

NumberedStep = tuple[int, int, int, float, NDArray[Any]]
"""Its number, kind, subject, point and entries."""
Part = TypeVar("Part")


class Flaw(Exception):
    """Why a certificate does not stand."""


class TreeWalk(ABC, Generic[Part]):
    """One case, and the part of it that the next step is about: a region, and the groups still open there."""

    def follow(self, steps: Iterator[NumberedStep]) -> None:
        """Take one tree's steps. The part in hand and the pending ones always cover what is not refuted."""
        pending: list[Part] = []
        for number, kind, subject, point, entries in steps:
            try:
                self._check_fit(kind, subject, entries)
                if kind >= FOCUS:
                    pending.append(self._divide(kind, subject, point))
                    if self._held_bytes(pending) > _MOST_PENDING_BYTES:
                        raise Flaw("the tree is too deep to follow in 1 GiB")
                elif any(self._is_open.tolist()):
                    if kind == LEAF:
                        raise Flaw(
                            f"a leaf leaves disjunct {self._is_open.argmax()} of the unsafe case unrefuted"
                        )
                    self._apply(number, kind, subject, entries)
            except Flaw as flaw:
                raise Flaw(f"at step {number}, {flaw}") from None
            if kind == LEAF:
                if not pending:
                    return self._finish()
                self._resume(pending.pop())
        raise Flaw("the proof ends before it covers the whole property")

    @staticmethod
    def _require_within(fits: bool, entries: NDArray[Any], variables: int) -> None:
        """The compiled code trusts every index."""
        if not fits or (len(entries) and entries["variable"].max() >= variables):
            raise Flaw("a neuron or a disjunct is named that these files do not have")

    @property
    @abstractmethod
    def _is_open(self) -> NDArray[Any]: ...

    @abstractmethod
    def _check_fit(self, kind: int, subject: int, entries: NDArray[Any]) -> None: ...

    @abstractmethod
    def _divide(self, kind: int, subject: int, point: float) -> Part:
        """Keep the first of two parts, and give the second."""

    @abstractmethod
    def _held_bytes(self, pending: list[Part]) -> int: ...

    @abstractmethod
    def _resume(self, part: Part) -> None: ...

    @abstractmethod
    def _apply(self, number: int, kind: int, subject: int, entries: NDArray[Any]) -> None:
        """Take a step that has one subtree."""

    @abstractmethod
    def _finish(self) -> None:
        """Check whatever was put off."""
