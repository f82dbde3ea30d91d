"""Tells, without reading them, whether a table's files may have changed."""

import hashlib
import os
import time
from collections.abc import Sequence

import msgspec

from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.s3 import REQUESTS_AT_ONCE, failure_of, is_s3
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem.listing import Listing
from headrace.errors import Code, RunError

_FINE_TICK_NS = 20_000_000
"""A kernel stamps files by a clock that moves at least every 10 ms."""
_COARSE_TICK_NS = 2_000_000_000
"""That of a file system which keeps no fraction of a second."""


def version_of(listing: Listing, settings: object) -> str | None:
    """Return a digest of the files, and of the `settings` that they are read with. None if a change could be missed."""
    files, state = listing.files, listing.state
    on_s3 = any(is_s3(file.storage) for file in files)
    stamps = list(map_ahead(_stamp, files, REQUESTS_AT_ONCE) if on_s3 else map(_stamp, files))
    if None in stamps:
        return None
    layout = state and (state.delimiter, state.partition_by, state.columns)
    listed = [(file.url, file.label, file.size, file.modified_ns) for file in files]
    described = msgspec.json.encode([settings, listing.format.name, layout, listed, stamps], order="deterministic")
    return hashlib.sha256(described).hexdigest()[:32]


def await_next_tick(files: Sequence[DataFile]) -> None:
    """Wait until a further write would give each of these files another time. S3 may tell only whole seconds."""
    now = time.time_ns()
    ticks = (
        (file.modified_ns, _FINE_TICK_NS if file.modified_ns % 10**9 else 10**9) for file in files if file.modified_ns
    )
    time.sleep(max((start + tick - now for start, tick in ticks if start <= now < start + tick), default=0) / 10**9)


def _stamp(file: DataFile) -> object:
    """Return what changes even if a file is written again with the same size and modification time."""
    try:
        if not is_s3(file.storage):
            return _disk_stamp(file.path)
        with file.storage.open_input_file(file.path) as stream:
            return stream.metadata().get("ETag") or None
    except FileNotFoundError:
        return None
    except OSError as error:
        other = RunError(Code.READ_FAILED, f"{file.label} cannot be read: {error}", "Check its permissions.")
        raise failure_of(error, file.url) or other from error


def _disk_stamp(path: str) -> tuple[int, int] | None:
    """Return the file's number and the time of its last change, which no program can set.

    A second write within one tick of the clock leaves that time as it is, so the tick must be over.
    """
    found = os.stat(path)  # noqa: PTH116
    tick = _FINE_TICK_NS if found.st_ctime_ns % 10**9 else _COARSE_TICK_NS
    left = found.st_ctime_ns + tick - time.time_ns()
    if left > _FINE_TICK_NS:
        return None
    if left > 0:
        time.sleep(left / 10**9)
    return found.st_ino, found.st_ctime_ns
