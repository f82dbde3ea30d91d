"""Joins the small data files that Headrace wrote, in a commit of its own that changes no row.

A file is written again only with others that make it several times as large, so a row is rewritten a few times in all,
and a partition keeps a few dozen small files at most.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate

import pyarrow as pa

from headrace.connectors.lakehouse.keyed import MIRROR_FILE_BYTES, row_count
from headrace.connectors.lakehouse.reading import read_file
from headrace.connectors.lakehouse.table import LiveFile, NewFile, TableChange, TableVersion
from headrace.connectors.lakehouse.writing import DataFileWriter
from headrace.contract import cancellation
from headrace.errors import Code, RunError

EVERY_COMMITS = 10
"""How seldom the table's files are listed to find small ones."""

_LEAST_FILES = "headrace.compaction.min-files"
_DEFAULT_LEAST_FILES = 16
_SMALL_ROWS, _SMALL_BYTES = 100_000, MIRROR_FILE_BYTES // 2
"""A small file is below both. They are below the size to which a mirror cuts files, or each would undo the other."""
_GROWTH = 4
_MOST_FILES, _MOST_BYTES = 1000, 128 << 20
_OWN_FILE = re.compile(r"/part-[0-9a-f]{32}\.parquet\Z")


def small_files(head: TableVersion, just_added: Sequence[NewFile]) -> Iterator[list[LiveFile]]:
    """Yield the groups of files to join now, each of one partition.

    A backlog is worked off over many commits, but faster than commits like the last one add to it.
    """
    least = _least_files(head)
    if not least:
        return
    partitions: dict[object, list[LiveFile]] = {}
    for place, file in enumerate(head.files):
        if _is_small(file) and _can_move(head, file) and (partition := head.partition_of(place)) is not None:
            partitions.setdefault(partition, []).append(file)
    recent = [new.file.data.size for new in just_added if _is_small(new.file)]
    pace = EVERY_COMMITS * _GROWTH
    files_left, bytes_left = _MOST_FILES + pace * len(recent), _MOST_BYTES + pace * sum(recent)
    for files in sorted(partitions.values(), key=len, reverse=True):
        if files_left > 0 and bytes_left > 0 and (group := _group(files, least)):
            yield group
            files_left -= len(group)
            bytes_left -= sum(file.data.size for file in group)


def compacted(writer: DataFileWriter, groups: Sequence[Sequence[LiveFile]]) -> TableChange:
    """Write the rows of each group into new files. Returns the change that puts those in the place of the old."""
    added = [new for group in groups for new in writer.write(_rows(group, list(writer.layout.schema)))]
    removed = [file for group in groups for file in group]
    if row_count(added) != sum(file.rows or 0 for file in removed):
        raise RunError(Code.BAD_FILE, "A data file has other rows than the table records.", "Restore the file.")
    return TableChange(writer.layout, added, removed, changes_rows=False)


def still_applies(change: TableChange, head: TableVersion) -> bool:
    """Whether a compaction of an earlier version changes no row of this one either."""
    movable = {file.data.path for file in head.files if _can_move(head, file)}
    return head.layout == change.layout and all(file.data.path in movable for file in change.removed)


def _least_files(head: TableVersion) -> int:
    text = head.properties.get(_LEAST_FILES, str(_DEFAULT_LEAST_FILES))
    if not text.isdecimal():
        raise RunError(Code.BAD_SETTING, f"The property {_LEAST_FILES} is '{text}', not a count.", "Correct it.")
    return int(text)


def _is_small(file: LiveFile) -> bool:
    return file.rows is not None and file.rows < _SMALL_ROWS and file.data.size < _SMALL_BYTES


def _can_move(head: TableVersion, file: LiveFile) -> bool:
    """Files of other writers stay: they may be sorted or indexed, or hold values more exactly than they are read."""
    is_plain = file.deleted is None and file.obstacle is None
    return is_plain and bool(_OWN_FILE.search(file.data.path)) and head.removal_obstacle(file) is None


def _group(files: Sequence[LiveFile], least: int) -> list[LiveFile]:
    """Return as many of the smallest files as are worth joining, the largest first, as it has the oldest rows."""
    ordered = sorted(files, key=lambda file: file.data.size)[: max(least, _MOST_FILES)]
    count = 0
    for number, total in enumerate(accumulate(file.data.size for file in ordered), start=1):
        if number >= least and ordered[number - 1].data.size * _GROWTH <= total:
            count = number
            if total >= _MOST_BYTES:
                break
    return ordered[:count][::-1]


def _rows(files: Sequence[LiveFile], fields: Sequence[pa.Field]) -> Iterator[pa.RecordBatch]:
    for file in files:
        if cancellation().is_set():
            raise RunError(Code.INTERRUPTED, "The run was cancelled.")
        with closing(read_file(file, fields, ahead=False)) as batches:
            yield from batches
