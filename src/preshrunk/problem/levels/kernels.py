"""The compiled loops over bundles. `starts`, `rows` and `data` are a bundle's arrays."""

from typing import Any

import numpy as np

from preshrunk.problem.levels.jit import compiled
from preshrunk.problem.levels.tiles import (
    NARROW_ROWS,
    VECTOR_BYTES,
    WIDE_ROWS,
    WIDE_VECTORS,
    add_narrow_tile,
    add_wide_tile,
)

Array = Any
_TERMS_AT_ONCE = 96  # their rows stay in the first cache while every channel reads them


@compiled
def mark_windows(reads: Any, writes: Any, starts: Array, rows: Array, marks: Array) -> None:
    """Mark, for each block, every row whose window holds one of the block's rows."""
    read_by, written_by = np.full(len(reads.taps), -1), np.full(len(writes.taps), -1)
    for block in range(len(marks)):
        for slot in range(starts[block], starts[block + 1]):
            position = reads.position[rows[slot]]
            if position < 0 or read_by[position] == block:
                continue
            read_by[position] = block
            for tap in range(reads.taps.shape[1]):
                other = reads.taps[position, tap]
                if other >= 0 and written_by[other] != block:
                    written_by[other] = block
                    for channel in range(writes.rows.shape[1]):
                        if writes.rows[other, channel] >= 0:
                            marks[block, writes.rows[other, channel]] = True


@compiled
def mark_entries(firsts: Array, targets: Array, starts: Array, rows: Array, marks: Array) -> None:
    for block in range(len(marks)):
        for slot in range(starts[block], starts[block + 1]):
            for entry in range(firsts[rows[slot]], firsts[rows[slot] + 1]):
                marks[block, targets[entry]] = True


@compiled
def list_marked(marks: Array, wanted: Array, starts: Array, rows: Array) -> None:
    """The marked rows that are wanted. `marks` has whole words, and `rows` room for all marks and one."""
    words, count = marks.view(np.uint64), 0
    for block in range(len(marks)):
        for word in range(words.shape[1]):
            if words[block, word]:
                for row in range(8 * word, min(8 * word + 8, len(wanted))):
                    rows[count] = row
                    count += marks[block, row] & wanted[row]
        starts[block + 1] = count


@compiled
def _by_position(side: Any, rows: Array, first: int, spans: Array, met: Array, members: Array) -> int:
    """Sort rows by position: `members[spans[p, 0] : spans[p, 1]]` has the slot and channel of each at p.

    `spans` must be all zero. Gives how many positions have any, which `met` lists.
    """
    count = total = 0
    for row in rows:
        position = side.position[row]
        if position >= 0:
            met[count] = position
            count += spans[position, 1] == 0
            spans[position, 1] += 1
    for position in met[:count]:
        spans[position, 0], spans[position, 1], total = total, total, total + spans[position, 1]
    for offset in range(len(rows)):
        position = side.position[rows[offset]]
        if position >= 0:
            place = spans[position, 1]
            members[place, 0], members[place, 1] = first + offset, side.channel[rows[offset]]
            spans[position, 1] = place + 1
    return count


@compiled
def add_windows(weights: Array, reads: Any, writes: Any, source: Any, result: Any) -> None:
    """result += the convolution of source. `result.data` has a last row to spare, which takes the padding."""
    channels, taps, data, sums = reads.rows.shape[1], reads.taps.shape[1], source.data, result.data
    spans, met = np.zeros((len(reads.taps), 2), np.int64), np.empty(len(reads.taps) + 1, np.int64)
    own_spans, own_met = np.zeros((len(writes.taps), 2), np.int64), np.empty(len(writes.taps) + 1, np.int64)
    members = np.empty((min(len(source.rows), len(reads.position)), 2), np.int32)
    own_members = np.empty((min(len(result.rows), len(writes.position)), 2), np.int32)
    terms = np.empty((channels * taps, 2), np.int64)
    targets = np.empty((writes.rows.shape[1] + NARROW_ROWS, 2), np.int64)
    lanes = VECTOR_BYTES // data.itemsize
    wide = data.shape[1] - data.shape[1] % (WIDE_VECTORS * lanes)
    for block in range(len(source.starts) - 1):
        first, end = source.starts[block], source.starts[block + 1]
        count = _by_position(reads, source.rows[first:end], first, spans, met, members)
        first, end = result.starts[block], result.starts[block + 1]
        own_count = _by_position(writes, result.rows[first:end], first, own_spans, own_met, own_members)
        for position in own_met[:own_count]:
            length = height = 0
            for tap in range(taps):
                other = writes.taps[position, tap]
                if other >= 0:
                    for place in range(np.uint64(spans[other, 0]), np.uint64(spans[other, 1])):
                        term = np.uint64(length)
                        terms[term, 0], terms[term, 1] = members[place, 0], tap * channels + members[place, 1]
                        length += 1
            for place in range(own_spans[position, 0], own_spans[position, 1]):
                targets[height, 0] = own_members[place, 0]
                targets[height, 1] = own_members[place, 1] * taps * channels
                height += 1
            for spare in range(height, height + NARROW_ROWS):
                targets[spare, 0], targets[spare, 1] = len(sums) - 1, 0
            own_spans[position, 0] = own_spans[position, 1] = 0
            _add_tiles(weights, targets, height, terms[:length], data, sums, wide, lanes)
        for position in met[:count]:
            spans[position, 0] = spans[position, 1] = 0


@compiled
def _add_tiles(
    weights: Array, targets: Array, height: int, terms: Array, data: Array, sums: Array, wide: int, lanes: int
) -> None:
    step = _TERMS_AT_ONCE if wide else 4 * _TERMS_AT_ONCE
    for first in range(0, len(terms), step):
        some = terms[first : first + step]
        for lane in range(0, wide, WIDE_VECTORS * lanes):
            for row in range(0, height, WIDE_ROWS):
                add_wide_tile(weights, targets[row:], some, data, sums, lane)
        for lane in range(wide, data.shape[1], lanes):
            for row in range(0, height, NARROW_ROWS):
                add_narrow_tile(weights, targets[row:], some, data, sums, lane)


@compiled
def add_entries(weights: Array, firsts: Array, targets: Array, size: int, source: Any, result: Any) -> None:
    """result += a sparse matrix times source. Column c has the entries from `firsts[c]` on."""
    slots, data, sums = np.full(size, -1, np.int32), source.data, result.data
    for block in range(len(source.starts) - 1):
        for slot in range(result.starts[block], result.starts[block + 1]):
            slots[result.rows[slot]] = slot
        for slot in range(source.starts[block], source.starts[block + 1]):
            for entry in range(firsts[source.rows[slot]], firsts[source.rows[slot] + 1]):
                target, weight = slots[targets[entry]], weights[entry]
                if target >= result.starts[block]:
                    for lane in range(data.shape[1]):
                        sums[np.uint64(target), lane] += weight * data[np.uint64(slot), lane]


@compiled
def scale_rows(bundle: Any, factors: Array) -> None:
    """Multiply each row by its factor, and close up over those whose factor is zero."""
    starts, rows, data = bundle
    kept = first = 0
    for block in range(len(starts) - 1):
        for slot in range(first, starts[block + 1]):
            factor = factors[rows[slot]]
            if factor != 0:
                rows[kept] = rows[slot]
                for lane in range(data.shape[1]):
                    data[np.uint64(kept), lane] = factor * data[np.uint64(slot), lane]
                kept += 1
        first, starts[block + 1] = starts[block + 1], kept


@compiled
def add_norms(bundle: Any, norms: Array) -> None:
    """Add each row's absolute values to its entry of `norms`. The lanes are a multiple of four."""
    data = bundle.data
    for slot in range(len(bundle.rows)):
        a = b = c = d = 0.0
        for lane in range(np.uint64(0), np.uint64(data.shape[1]), np.uint64(4)):
            a, b = a + abs(data[slot, lane]), b + abs(data[slot, lane + np.uint64(1)])
            c, d = c + abs(data[slot, lane + np.uint64(2)]), d + abs(data[slot, lane + np.uint64(3)])
        norms[bundle.rows[slot]] += (a + b) + (c + d)
