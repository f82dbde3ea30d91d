"""Changes a folder's files and its state together. The caller holds the table's lock.

1. The intent is written: the files to add and those to remove.
2. The new files and the ledger move in.
3. The state is replaced, in one rename. This is the commit.
4. The files to remove go, and the old ledger, and the intent.

Stopped before step 3, a commit is undone; after it, it is finished. Both only ever delete, so they work on a full disk.
"""

import errno
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from pyarrow.fs import LocalFileSystem

from headrace.connectors.filesystem.records import BOOKKEEPING, INTENT, LAYOUT, STATE, Intent, State, read_records
from headrace.connectors.filesystem.sink.disk import Staging, remove_if_empty, sync

_LEDGER = "ledger-"


def ledger_path(table: Path, commit: str) -> Path:
    return table / BOOKKEEPING / f"{_LEDGER}{commit}"


def publish(
    table: Path, staging: Staging, state: State, add: Mapping[str, Path], remove: Sequence[str], ledger: Path | None
) -> None:
    """`add` has the staged file for each new path in the table."""
    books = table / BOOKKEEPING
    intent = Intent(layout=LAYOUT, commit=state.commit, add=tuple(add), remove=tuple(remove))
    staged_intent, staged_state = _staged(staging, intent), _staged(staging, state)
    try:
        staged_intent.replace(books / INTENT)
        sync(books)
        staging.sync_parents()
        for name, staged in add.items():
            (table / name).parent.mkdir(parents=True, exist_ok=True)
            # A reader that follows modification times must not find a file that is older than its arrival.
            os.utime(staged)
            staged.replace(table / name)
        if ledger is not None:
            ledger.replace(ledger_path(table, state.commit))
        for folder in {books, table, *_partitions(table, tuple(add))}:
            sync(folder)
        staged_state.replace(books / STATE)
    finally:
        # If this fails too, the intent stays: it tells readers and the next run which files do not count.
        with suppress(OSError):
            settle(table)


def settle(table: Path) -> None:
    """Finish or undo the commit that the intent tells of, if there is one."""
    books = table / BOOKKEEPING
    records = read_records(LocalFileSystem(), str(table))
    if records.intent is None:
        return
    sync(books)
    strays = records.strays()
    for name in strays:
        _remove(table / name)
    partitions = _partitions(table, strays)
    remove_if_empty(partitions)
    for folder in (table, *filter(os.path.isdir, partitions)):
        sync(folder)
    checkpoint = records.state and records.state.checkpoint
    for ledger in books.glob(f"{_LEDGER}*"):
        if not checkpoint or ledger != ledger_path(table, checkpoint.ledger):
            ledger.unlink()
    (books / INTENT).unlink()


def _staged(staging: Staging, record: Intent | State) -> Path:
    path = staging.new_path()
    path.write_bytes(msgspec.json.format(msgspec.json.encode(record)))
    sync(path)
    return path


def _remove(path: Path) -> None:
    """The file may never have arrived, if only because its path is impossible."""
    try:
        path.unlink()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise


def _partitions(table: Path, names: Sequence[str]) -> set[Path]:
    return {table / folder for name in names for folder in Path(name).parents[:-1]}
