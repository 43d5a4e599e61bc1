"""The steps of a search, noted as they are taken, from which a proof is drawn at the end.

A step hangs from a slot of an earlier one. Several may hang from one slot, as when a tree is replaced, and
the proof takes the first whose subtrees are all closed. All threads write to the same arrays.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from preshrunk.model.arrays import Indices
from preshrunk.model.certificate import ENTRY, FOCUS, LEAF, MOST_ENTRIES, MOST_STEPS, SLOPES, STEP, Proof
from preshrunk.verifier.circuits.circuit import Records
from preshrunk.verifier.jit import entry_point, inlined, kernel

NOWHERE = -1
USUAL_ENTRIES = 2**26
"""A search that may come to nothing gets no more room than this, which is 1.3 GB."""
_NOTE = np.dtype([("slot", "i8"), ("start", "i8"), *STEP.descr], align=True)
_ANNEX = 2 * MOST_STEPS  # the first slot that no journal has


class Journal(NamedTuple):
    """The notes of a search. It has no room where no proof is wanted. Note n has the slots 2n and 2n + 1."""

    notes: Records
    entries: Records
    used: Indices  # of each of the two; more than their length once something did not fit
    cursor: Indices  # one number for each thread: the slot that its next step hangs from

    def for_thread(self) -> "Journal":
        return self._replace(cursor=np.full(1, NOWHERE))

    def add(self, slot: int, kind: int, subject: int = 0, point: float = 0.0) -> int:
        """Note a step that has no entries. Gives its first slot."""
        return _add(self, slot, kind, subject, point) if len(self.notes) else NOWHERE

    def add_with(self, slot: int, kind: int, subject: int, entries: Records) -> int:
        """Note a step with its entries. Gives its first slot."""
        step = np.array([(slot, 0, kind, subject, 0.0, len(entries))], _NOTE)
        return self._append(step, entries)

    def graft(self, notes: Records, entries: Records) -> Callable[[int], int]:
        """Take in what was noted in an `annex`. Gives the function from a slot there to its slot here."""
        first = self._append(notes, entries) if len(self.notes) else NOWHERE

        def move(slot: Any) -> Any:
            return slot + (slot >= _ANNEX) * (first - _ANNEX) if first != NOWHERE else 0 * slot + NOWHERE

        if first != NOWHERE:
            self.notes["slot"][first // 2 :][: len(notes)] = move(notes["slot"])
        return move

    def annexed(self) -> tuple[Records, Records]:
        """What has been noted in this annex, which is then empty again."""
        notes, entries = self.used.tolist()
        if len(self.notes) and (notes > len(self.notes) or entries > len(self.entries)):
            notes = len(self.notes)  # more than any journal has room for
        self.used[:] = _ANNEX // 2, 0
        return self.notes[_ANNEX // 2 : notes].copy(), self.entries[:entries].copy()

    def _append(self, notes: Records, entries: Records) -> int:
        number, start = _reserve(self.used, len(notes), len(entries))
        if number + len(notes) > len(self.notes) or start + len(entries) > len(self.entries):
            return NOWHERE
        self.notes[number : number + len(notes)], self.entries[start : start + len(entries)] = notes, entries
        self.notes["start"][number : number + len(notes)] += start
        return 2 * number

    def start(self) -> int:
        """The slot for the first step of a case."""
        return self.add(NOWHERE, SLOPES)

    def amend(self, own_slot: int, name: str, value: float) -> None:
        """Fill in the "slot" or the "point" of a step that was noted before they were known."""
        if own_slot >= 0:
            self.notes[name][own_slot // 2] = value

    @property
    def room_for_a_second_try(self) -> int | None:
        """The entries to allow for, if they ran out and a certificate can hold as many as were wanted."""
        notes, entries = self.used.tolist()
        is_worthwhile = notes <= len(self.notes) and len(self.entries) < entries <= MOST_ENTRIES
        return min(2 * entries, MOST_ENTRIES) if is_worthwhile else None

    def proof(self, starts: Sequence[int]) -> Proof | None:
        """The closed trees that hang from these slots. None if the journal ran out of room."""
        notes, entries = self.used.tolist()
        if notes > len(self.notes) or entries > len(self.entries):
            return None
        heirs, pending = np.full(2 * notes, NOWHERE), np.empty(notes + len(starts), np.int64)
        _close_upwards(self.notes[:notes], heirs)
        if (heirs[list(starts)] == NOWHERE).any():
            raise RuntimeError("the search ended with a part of its proof missing")
        pending[: len(starts)] = starts[::-1]
        proof = np.empty(notes, STEP), np.empty(entries, ENTRY)
        steps, entries = _copy_in_order(self, heirs, pending, len(starts), *proof)
        return Proof(proof[0][:steps], proof[1][:entries])


def new_journal(records: bool, room: int | None = None) -> Journal:
    """`room` is for entries. Memory is only taken up as it is written to."""
    notes, entries = np.empty(records * MOST_STEPS, _NOTE), np.empty(records * (room or USUAL_ENTRIES), ENTRY)
    return Journal(notes, entries, np.zeros(2, np.int64), np.full(1, NOWHERE))


def new_annex(records: bool) -> Journal:
    """A journal for work on another machine. Its slots differ from all those that its steps may hang from."""
    journal = new_journal(records)._replace(notes=np.empty(records * (2 * MOST_STEPS + 1), _NOTE))
    journal.annexed()
    return journal


@intrinsic
def _fetch_and_add(_: Any, counters: Any, index: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), values[2], "monotonic")

    return types.int64(counters, types.int64, types.int64), generate


@entry_point
def _reserve(used: Indices, notes: int, entries: int) -> tuple[int, int]:
    return _fetch_and_add(used, 0, notes), _fetch_and_add(used, 1, entries)


@inlined
def is_recording(journal: Journal) -> bool:
    return len(journal.notes) > 0


@kernel
def note(journal: Journal, kind: int, subject: int, point: float, count: int) -> int:
    """Hang a step from the cursor, which moves on to it. Gives the place for its entries, or NOWHERE."""
    if not is_recording(journal):
        return NOWHERE
    number, start = _fetch_and_add(journal.used, 0, 1), _fetch_and_add(journal.used, 1, count)
    if number >= len(journal.notes) or start + count > len(journal.entries):
        journal.cursor[0] = NOWHERE
        return NOWHERE
    step = journal.notes[number]
    step.slot, step.start = journal.cursor[0], start
    step.kind, step.subject, step.point, step.count = kind, subject, point, count
    journal.cursor[0] = 2 * number
    return start


@inlined
def second_slot(first: int) -> int:
    return first + (first != NOWHERE)


@entry_point
def _add(journal: Journal, slot: int, kind: int, subject: int, point: float) -> int:
    journal.cursor[0] = slot
    note(journal, kind, subject, point, 0)
    return journal.cursor[0]


@entry_point
def _close_upwards(notes: Records, heirs: Indices) -> None:
    """Give each slot a step whose subtrees are all closed, where it has one."""
    for leaf in range(len(notes)):
        number, is_closed = leaf, notes[leaf].kind == LEAF
        while is_closed:
            slot = notes[number].slot
            if slot == NOWHERE or heirs[slot] != NOWHERE:
                break
            heirs[slot], number = number, slot // 2
            is_closed = notes[number].kind < FOCUS or heirs[slot ^ 1] != NOWHERE


@entry_point
def _copy_in_order(
    journal: Journal, heirs: Indices, pending: Indices, waiting: int, steps: Records, entries: Records
) -> tuple[int, int]:
    written = filled = 0
    while waiting:
        waiting -= 1
        number = heirs[pending[waiting]]
        old, new = journal.notes[number], steps[written]
        new.kind, new.subject, new.point, new.count = old.kind, old.subject, old.point, old.count
        for offset in range(old.count):
            entries[filled + offset] = journal.entries[old.start + offset]
        written, filled = written + 1, filled + old.count
        for side in range((old.kind != LEAF) + (old.kind >= FOCUS) - 1, -1, -1):
            pending[waiting] = 2 * number + side
            waiting += 1
    return written, filled
