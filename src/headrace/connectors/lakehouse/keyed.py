"""The modes that match rows by key. A file in which a row changes is written again, and the others stay as they are.

The keys of the files that may have a match are joined with the staged rows. Only files with a match are read in full.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import field, replace
from functools import reduce
from itertools import chain, islice
from math import inf

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.lakehouse.evolving import read_as
from headrace.connectors.lakehouse.fitting import fitted, named
from headrace.connectors.lakehouse.matching import ROWS_A_FILE, Matches, matching, numbered
from headrace.connectors.lakehouse.reading import files_for, read_file
from headrace.connectors.lakehouse.table import LiveFile, NewFile, plain_schema
from headrace.connectors.lakehouse.writing import DataFileWriter
from headrace.connectors.lossless import cast_exactly
from headrace.contract import Mode, Versions, Write
from headrace.spill import SpillFile

_WORKER_MEMORY = 512 << 20
"""How much of a memory limit it takes for one more file to be rewritten at the same time."""
_MIRROR_MEMORY = 64 << 20
"""The most that writing may take for the changes of a mirror, which then has small row groups to read back."""
_MIRROR_WORKERS = 4
MIRROR_FILE_ROWS, MIRROR_FILE_BYTES = 1 << 17, 16 << 20
"""A mirror cuts a file that it rewrites into files of this size, so that its next changes rewrite less."""


@dataclass
class MergeResult:
    """The files that a keyed write adds and removes."""

    added: list[NewFile] = field(default_factory=list)
    removed: list[LiveFile] = field(default_factory=list)
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    settled: list[pa.Array] = field(default_factory=list)
    """The numbers of staged rows that are not to be added."""


def row_count(files: Iterable[NewFile]) -> int:
    return sum(new.file.rows or 0 for new in files)


class KeyedWrite:
    """Works out a `merge`, `delete_insert`, `scd2` or the changes of a mirror against one version of a table."""

    def __init__(self, writer: DataFileWriter, write: Write, given: Sequence[str], deleted: SpillFile | None) -> None:
        """`given` names the columns that the staged rows came with. `deleted` is that of `stage_changes`."""
        self._deleted = deleted
        self._stored = (writer.head.layout or writer.layout).schema
        self._limit = writer.memory_limit
        small = min(writer.memory_limit or _MIRROR_MEMORY, _MIRROR_MEMORY)
        cutting = replace(writer, memory_limit=small, file_bytes=MIRROR_FILE_BYTES, file_rows=MIRROR_FILE_ROWS)
        self._writer = writer if deleted is None else cutting
        self._mode = write.mode
        self._fields = list(writer.layout.schema)
        own = named(given, self._fields)
        self._keys = named(write.keys, own)
        self._versions: list[pa.Field] = []
        if write.mode == Mode.SCD2:
            names = write.versions or Versions()
            self._versions = named([names.valid_from, names.valid_to, names.is_current], own)
        compared = own if self._versions else self._fields
        uncompared = [*self._keys, *self._versions, *named(write.uncompared, own)]
        self._compared = [field.name for field in compared if field not in uncompared]
        self._kept = [field.name for field in named(write.insert_only, own)]

    def apply(self, staged: Sequence[NewFile]) -> MergeResult:
        """Rewrite the files that have a match. Staged files are added as they are, if all their rows are new."""
        head = self._writer.head
        whole = self._mode != Mode.DELETE_INSERT
        held = self._fields if whole else self._keys
        limit = self._limit
        with matching(plain_schema(held), [key.name for key in self._keys], limit) as matches:
            matches.load(lambda: _rows(staged, held))
            if (deleted := self._deleted) is not None:
                matches.load_deleted(lambda: (fitted(keys, plain_schema(self._keys)) for keys in deleted.batches()))
            # The table's statistics are in its own types.
            unchanged = [key.name for key in self._keys if key in list(self._stored)]
            files = files_for(head, matches.key_filter(unchanged))
            counts = matches.join(lambda: self._keys_of(files), with_rows=whole)

            def revise(number: int) -> MergeResult:
                if not whole and counts[number] == files[number].rows:
                    return MergeResult(removed=[files[number]], deleted=counts[number])
                return self._revise(files[number], number * ROWS_A_FILE, matches)

            workers = limit and max(1, min(limit // _WORKER_MEMORY, pa.cpu_count()))
            if deleted is not None:
                # A mirror's memory does not grow with its files: it takes one at a time, or a few that it has cut.
                are_cut = all((files[number].rows or inf) < 2 * MIRROR_FILE_ROWS for number in counts)
                workers = min(workers or pa.cpu_count(), _MIRROR_WORKERS) if are_cut else 1
            outcomes = list(map_ahead(revise, sorted(counts), workers))
        settled = pa.chunked_array([numbers for own in outcomes for numbers in own.settled], pa.int64())
        fresh = self._writer.write(self._unsettled(staged, settled)) if len(settled) else staged
        return MergeResult(
            added=[*(file for own in outcomes for file in own.added), *fresh],
            removed=[file for own in outcomes for file in own.removed],
            inserted=row_count(fresh),
            updated=sum(own.updated for own in outcomes),
            deleted=sum(own.deleted for own in outcomes),
        )

    def _keys_of(self, files: Sequence[LiveFile]) -> Iterator[pa.RecordBatch]:
        """Yield the keys of the files' rows, with their addresses. For `scd2`, only those of current versions."""
        current = self._versions[2:]
        for number, file in enumerate(files):
            for batch in numbered(read_as(file, self._stored, [*self._keys, *current]), number * ROWS_A_FILE):
                if current:
                    flags = cast_exactly(batch.column(len(self._keys)), pa.field(current[0].name, pa.bool_()))
                    batch = batch.filter(flags).remove_column(len(self._keys))
                yield batch

    def _revise(self, file: LiveFile, start: int, matches: Matches) -> MergeResult:
        """Rewrite a file if a row of it changes. The batches before the first change are read again."""
        outcome = MergeResult()

        def revised(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[bool, list[pa.RecordBatch]]]:
            address = start
            for batch in batches:
                changed = self._changed(batch, address, matches, outcome)
                yield changed is not None, [batch] if changed is None else changed
                address += batch.num_rows

        with closing(read_as(file, self._stored, self._fields, ahead=False)) as batches:
            steps = revised(batches)
            if self._deleted is not None or self._mode == Mode.DELETE_INSERT:
                # Every match is a change.
                outcome.added = self._writer.write(batch for _, some in steps for batch in some)
                outcome.removed = [file]
                return outcome
            for unchanged, (differs, first) in enumerate(steps):
                if differs:
                    with closing(read_as(file, self._stored, self._fields, ahead=False)) as again:
                        rest = (batch for _, some in steps for batch in some)
                        outcome.added = self._writer.write(chain(islice(again, unchanged), first, rest))
                    outcome.removed = [file]
        return outcome

    def _changed(
        self, batch: pa.RecordBatch, address: int, matches: Matches, outcome: MergeResult
    ) -> list[pa.RecordBatch] | None:
        """What takes the place of `batch`; None if it stays."""
        found = matches.between(address, address + batch.num_rows)
        if not found.num_rows:
            return None
        places = pc.subtract(found["address"], address).combine_chunks()
        if self._mode == Mode.DELETE_INSERT:
            outcome.deleted += len(places)
            return [_without(batch, places)]
        if self._deleted is not None:
            replaced = found.filter(found["n"].is_valid())
            outcome.settled.append(replaced["n"].combine_chunks())
            outcome.updated += len(replaced)
            outcome.deleted += len(found) - len(replaced)
            return [_without(batch, places), matches.staged_rows(replaced)]
        old, new = batch.take(places), matches.staged_rows(found)
        tests = (matches.differ(old[name], new[name]) for name in self._compared)
        differs = reduce(pc.or_, tests, pa.repeat(False, len(places)))
        numbers = found["n"].combine_chunks()
        outcome.settled.append(numbers.filter(pc.invert(differs)) if self._versions else numbers)
        if not differs.true_count:
            return None
        outcome.updated += differs.true_count
        replacements = self._ended(old, new) if self._versions else self._updated(old, new)
        return [_without(batch, places.filter(differs)), replacements.filter(differs)]

    def _updated(self, old: pa.RecordBatch, new: pa.RecordBatch) -> pa.RecordBatch:
        columns = [old[name] if name in self._kept else new[name] for name in new.schema.names]
        return pa.RecordBatch.from_arrays(columns, schema=new.schema)

    def _ended(self, old: pa.RecordBatch, new: pa.RecordBatch) -> pa.RecordBatch:
        start, end, current = plain_schema(self._versions)
        changes = {
            end.name: cast_exactly(new[start.name], end),
            current.name: cast_exactly(pa.repeat(False, old.num_rows), current),
        }
        return pa.RecordBatch.from_arrays([changes.get(n, old[n]) for n in old.schema.names], schema=old.schema)

    def _unsettled(self, staged: Sequence[NewFile], settled: pa.ChunkedArray) -> Iterator[pa.RecordBatch]:
        numbers = pc.run_end_encode(settled.combine_chunks().sort()).values
        if len(numbers) == row_count(staged):
            return
        start = 0
        for batch in _rows(staged, self._fields):
            first, last = pc.search_sorted(numbers, pa.array([start, start + batch.num_rows])).to_pylist()
            yield _without(batch, pc.subtract(numbers[first:last], start))
            start += batch.num_rows


def _without(batch: pa.RecordBatch, places: pa.Array) -> pa.RecordBatch:
    return batch.filter(pc.invert(pc.is_in(pa.arange(0, batch.num_rows), places)))


def _rows(files: Iterable[NewFile], fields: Sequence[pa.Field]) -> Iterator[pa.RecordBatch]:
    for new in files:
        yield from read_file(new.file, fields)
