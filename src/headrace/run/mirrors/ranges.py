"""Finds the stale ranges of keys, by the checksums that a source computes, and splits those that have grown."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from math import isqrt

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Checksum, Checksums, ScanPlan, ScanRequest, Snapshot, Source, Window
from headrace.filters import TRUE, Filter
from headrace.run.mirrors.key_ranges import Key, KeyRanges, as_batch, as_keys
from headrace.run.mirrors.range_filters import filter_for
from headrace.run.scan import Scan, read_splits

FEWEST_ROWS = 32
"""Below this, a range's checksum would cost nearly as much as its rows."""
_MOST_RANGES = 50_000
_SAMPLES_A_RANGE = 4
_MANY_ROWS = 100_000
"""From here on, it pays to save a count, and to open a second connection."""
_GROWTH = 3
"""A stale range is split once it has this many times the rows of a new one."""


@dataclass(frozen=True)
class StaleRanges:
    """The ranges as a snapshot has them, and the numbers of those whose rows the sink may not have."""

    ranges: KeyRanges
    stale: Sequence[int]
    last_filled: int
    """The last stale range of which the sink may have rows; -1 if there is none."""

    @classmethod
    def all_of(cls, ranges: KeyRanges, *, is_empty: bool) -> "StaleRanges":
        """Take every range as stale, in a sink that `is_empty` or may have any row."""
        return cls(ranges, range(len(ranges.checksums)), -1 if is_empty else len(ranges.bounds))

    def in_steps(self, chunk_rows: int) -> list[Sequence[int]]:
        """Divide the stale ranges into steps of about `chunk_rows`. Only the first may change or delete a row."""
        steps: list[list[int]] = [[]]
        rows, left = 0, sum(self.ranges.checksums[number].rows for number in self.stale)
        for number in self.stale:
            own = self.ranges.checksums[number].rows
            is_full = rows and own and rows + own > chunk_rows
            if is_full and number > self.last_filled and needs_steps(left, chunk_rows):
                steps.append([])
                left -= rows
                rows = 0
            steps[-1].append(number)
            rows += own
        return list(steps)

    def loaded(self, pending: Sequence[Sequence[int]]) -> KeyRanges:
        """Return the ranges as the sink has them while the `pending` steps are still to come."""
        empty = {number for step in pending for number in step}
        checksums = [Checksum() if number in empty else own for number, own in enumerate(self.ranges.checksums)]
        return replace(self.ranges, checksums=checksums)


def needs_steps(rows: int, chunk_rows: int) -> bool:
    """Whether the rows take several steps. Less than half a step joins the one before, as later steps cost more."""
    return rows >= chunk_rows * 1.5


def range_size(rows: int, chunk_rows: int) -> int:
    """Return the rows of a new range. It grows as the root of the table, so that ranges and their number stay small."""
    return max(min(max(isqrt(rows) // 5, FEWEST_ROWS), chunk_rows), rows // _MOST_RANGES)


@dataclass(frozen=True)
class RangeComparer:
    """Compares the rows of a request, in one snapshot, with stored checksums."""

    source: Source
    snapshot: Snapshot
    request: ScanRequest
    key: pa.Schema
    chunk_rows: int

    def count(self) -> int:
        """Return the number of rows; or the storage's estimate, if that is of a table far smaller than a step."""
        estimate = self.snapshot.meter.rows_estimated or 0
        if self.request.is_whole and _MANY_ROWS <= estimate <= self.chunk_rows // 2:
            return estimate
        return sum(map(len, read_splits(self.snapshot, self.snapshot.splits(self._plan(columns=())))))

    def divide(self, rows: int) -> KeyRanges:
        """Make ranges for a table that has none. `rows` is its `count`."""
        bounds = self._bounds(TRUE, range_size(rows, self.chunk_rows), rows)
        return KeyRanges(self.key, bounds, self._checksums(TRUE, bounds))

    @contextmanager
    def dividing(self, rows: int, scan: Scan) -> Iterator[Future[KeyRanges] | None]:
        """Run `divide` on a further connection while the block reads the rows. Yields None where that does not pay.

        Each connection has its own `now()`, which a view or a native filter may ask for.
        """
        is_plain = not (self.source.uses_whole_database or self.request.native_filter)
        if rows < _MANY_ROWS or not (is_plain and self.source.shares_snapshots):
            yield None
            return
        with (
            scan.beside(scan.splits(self.snapshot, self._plan(), readers=2)[0]) as other,
            ThreadPoolExecutor(1, "headrace-checksums") as pool,
        ):
            divided = pool.submit(replace(self, snapshot=other).divide, rows) if other else None
            try:
                yield divided
            finally:
                if other and divided and not divided.done():
                    other.cancel()

    def stale(self, stored: KeyRanges) -> StaleRanges:
        """Return the ranges that differ from the `stored` ones."""
        now = replace(stored, checksums=self._checksums(TRUE, stored.bounds))
        differs = [own != old for own, old in zip(now.checksums, stored.checksums, strict=True)]
        size = range_size(now.rows, self.chunk_rows)
        large = [number for number, own in enumerate(now.checksums) if differs[number] and own.rows > _GROWTH * size]
        ranges, parents = self._split(now, large, size)
        stale = [number for number, parent in enumerate(parents) if differs[parent]]
        filled = (number for number in stale if stored.checksums[parents[number]].rows)
        return StaleRanges(ranges, stale, max(filled, default=-1))

    def _split(self, ranges: KeyRanges, large: Sequence[int], size: int) -> tuple[KeyRanges, Sequence[int]]:
        """Split the `large` ranges. Returns the new ranges, and for each the number of the one that it is part of."""
        if not large:
            return ranges, range(len(ranges.checksums))
        within, chosen = filter_for(ranges, large, self.key.names), set(large)
        found = self._bounds(within, size, sum(ranges.checksums[number].rows for number in large))
        bounds = sorted({*ranges.bounds, *(key for key in found if bisect_right(ranges.bounds, key) in chosen)})
        parents = [0, *(bisect_right(ranges.bounds, bound) for bound in bounds)]
        parts = zip(parents, self._checksums(within, bounds), strict=True)
        checksums = [own if parent in chosen else ranges.checksums[parent] for parent, own in parts]
        return KeyRanges(self.key, bounds, checksums), parents

    def _bounds(self, within: Filter, size: int, rows: int) -> list[Key]:
        """Return keys that lie about `size` rows apart. A few more keys are sampled, for ranges of even size."""
        if rows <= size:
            return []
        step = size if size <= FEWEST_ROWS else _SAMPLES_A_RANGE
        batches = self._summing.sample(self._plan(within, columns=tuple(self.key.names)), step / size)
        keys = sorted(key for batch in batches for key in as_keys(batch) if all(map(_is_constant, key)))
        return list(dict.fromkeys(keys[step::step]))

    def _checksums(self, within: Filter, bounds: Sequence[Key]) -> Sequence[Checksum]:
        return self._summing.checksums(self._plan(within), as_batch(bounds, self.key))

    def _plan(self, within: Filter = TRUE, columns: tuple[str, ...] | None = None) -> ScanPlan:
        window = None if within == TRUE else Window(within)
        return self.source.plan(
            replace(self.request, window=window, columns=self.request.columns if columns is None else columns)
        )

    @property
    def _summing(self) -> Checksums:
        assert isinstance(self.snapshot, Checksums)
        return self.snapshot


def _is_constant(value: object) -> bool:
    """Whether a filter may hold the value."""
    return value is not None and not (isinstance(value, str) and "\0" in value)
