"""The files that a sink has read, where its watermark is their modification time."""

import math
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from datetime import datetime

import pyarrow as pa
from msgspec import structs

from headrace.contract import Mode, is_hidden
from headrace.contract.folders import FILE_PATH, FILE_TIME, FileNeed, ListedFile
from headrace.date_folders import FOLDER_DATE
from headrace.plan.sinks import IncrementalInput
from headrace.run.file_filters import is_about_files
from headrace.spec.model import SinkJoint
from headrace.sql.native import uses_clock
from headrace.sql.quoting import fold
from headrace.state.checkpoint import FolderNotes, Region, StreamState
from headrace.state.marks import Mark
from headrace.state.transitions import Overlap

ADDING = (Mode.APPEND, Mode.MERGE, Mode.SCD2)
"""The modes in which a run with no rows, or without the rows that the sink has, changes nothing."""
_ID_BYTES = 8


def is_file_time(columns: Iterable[str]) -> bool:
    """Whether these watermark columns are just the files' modification time."""
    return list(map(fold, columns)) == [FILE_TIME]


def goes_by_file_time(columns: Iterable[str], schema: pa.Schema) -> bool:
    """As `is_file_time`, for a table whose files have no column of their own under that name, or that of the path."""
    hidden = {field.name for field in schema if is_hidden(field)} if is_file_time(columns) else set()
    return {FILE_TIME, FILE_PATH} <= hidden


def may_pass_later(wanted: IncrementalInput, *, appends: bool) -> bool:
    """Whether a filter asks the clock, so that reading a file again may give the sink further rows."""
    source = wanted.source
    conditions = [clause.sql for clause in source.clauses if not is_about_files(source, clause)] if source else []
    if not appends:
        conditions += wanted.filters.downstream
    return any(uses_clock(sql, "duckdb") for sql in conditions)


def need_of(state: StreamState, region: Region, sink: SinkJoint, overlap: Overlap, now: datetime) -> FileNeed:
    """Return the files that may have rows for a sink in `region`.

    A state with no notes needs all, as only the old files can tell what it lacks. So do whole partitions, but for
    the old ones among dated folders.
    """
    mode = sink.write.mode
    # A window that is replaced may have rows from any folder.
    first = None if sink.replaces_window else _first_folder(state, region, overlap, now)
    if not is_file_time(state.columns) or state.folder is None or mode == Mode.DELETE_INSERT:
        return FileNeed(first_folder=first)
    if region.floors is None:
        return FileNeed(_least_from(region.start), _least_from(region.end))
    known = _ids_in(state) if mode in ADDING else frozenset()
    return FileNeed(_start_of(region), None, known, mode in (Mode.MERGE, Mode.SCD2), first)


def _first_folder(state: StreamState, region: Region, overlap: Overlap, now: datetime) -> datetime | None:
    """Return the time from which a run lists dated folders: that of the latest one so far, less the look-back."""
    if region.floors is None or state.folder is None or state.folder.last_folder is None:
        return None
    if list(region.floors) == [FOLDER_DATE]:
        return region.floors[FOLDER_DATE].mark.moment
    return overlap.floor(state.folder.last_folder, now).mark.moment


def with_last_folder(notes: FolderNotes | None, old: FolderNotes | None, *, moves: bool) -> FolderNotes | None:
    """Return a run's notes with the latest dated folder so far. Unless it `moves`, this run does not count."""
    lasts = [each.last_folder for each in (old, notes if moves else None) if each and each.last_folder]
    return notes and structs.replace(notes, last_folder=max(lasts, default=None))


def with_files(state: StreamState, files: Sequence[ListedFile], last: Mark | None) -> StreamState:
    """Return the state after a run over `files`, whose limit has ended the read at `last`, if at all."""
    start, known = _start_of(Region(floors=state.floors)), _ids_in(state)
    end = _least_from(last, inclusive=False)
    later = (file for file in files if start is None or start <= file.modified)
    ids = sorted(
        file.id
        for file in later
        if file.id in known or not (file.is_skipped or (end is not None and end <= file.modified))
    )
    return structs.replace(state, files=b64encode(bytes.fromhex("".join(ids))).decode())


def _ids_in(state: StreamState) -> frozenset[str]:
    return frozenset(b64decode(state.files).hex(" ", _ID_BYTES).split())


def _start_of(region: Region) -> int | None:
    floors = (region.floors or {}).values()
    return next((_least_from(floor.mark, inclusive=floor.inclusive) for floor in floors), None)


def _least_from(mark: Mark | None, *, inclusive: bool = True) -> int | None:
    """Return the least time of a file that is at or past a mark, or only past it."""
    if mark is None:
        return None
    microseconds = mark.amount / 1000
    return math.ceil(microseconds) if inclusive else math.floor(microseconds) + 1
