"""The files that Headrace keeps beside a table: claims on data files, and checkpoints.

Before a load writes a data file, it claims it: a file in `claims/`, named after the load and the file, holds its path.
A claim is given up just before the commit, so a claimed file is never part of the table, and can be removed without
listing the table. The files of expired snapshots are claimed too, to be removed a day later.

A checkpoint is two immutable files: `checkpoint` is JSON with `layout`, `version` and `document`, and `ledger` is
Parquet. The table's commit names one checkpoint.
"""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileInfo

from headrace.connectors.lakehouse.folder import NO_STATE, BookkeepingNames, Folder
from headrace.connectors.lakehouse.table import TableVersion
from headrace.contract import LEDGER_SCHEMA, NewCheckpoint
from headrace.errors import Code, RunError

ABANDONED_AFTER_SECONDS = 24 * 3600
"""An object store has no lock that would tell whether a run is alive, so age has to."""
_LAYOUT = 1
_KINDS = ("checkpoint", "ledger")


@dataclass(frozen=True)
class Claims:
    """The data files that one load has written and not yet committed."""

    folder: Folder
    names: BookkeepingNames
    load: str

    def claim(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.write(self._claim_of(name), name.encode())

    def give_up(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.remove(self._claim_of(name))

    def discard(self) -> None:
        """Remove the files that this load still claims."""
        self._remove(self._by_load().get(self.load, []))

    def discard_abandoned(self) -> None:
        """Remove the files of any load that has not claimed one for a long time."""
        for claims in self._by_load().values():
            if all(map(_is_abandoned, claims)):
                self._remove(claims)

    def _claim_of(self, name: str) -> str:
        return f"{self.names.claims}/{self.load}{self.names.separator}{_stem(name)}"

    def _by_load(self) -> dict[str, list[FileInfo]]:
        loads: dict[str, list[FileInfo]] = {}
        for claim in self.folder.entries(self.names.claims):
            loads.setdefault(claim.base_name.partition(self.names.separator)[0], []).append(claim)
        return loads

    def _remove(self, claims: Iterable[FileInfo]) -> None:
        for claim in claims:
            own, stem = f"{self.names.claims}/{claim.base_name}", claim.base_name.partition(self.names.separator)[2]
            try:
                name = self.folder.read(own).decode(errors="replace")
            except FileNotFoundError:
                continue  # Another run is cleaning up too.
            # A claim that was cut short has no file yet.
            if name.endswith(".parquet") and _stem(name) == stem and ".." not in name.split("/"):
                self.folder.remove(name)
            self.folder.remove(own)


def _is_abandoned(file: FileInfo) -> bool:
    return file.mtime_ns is not None and file.mtime_ns / 1e9 < time.time() - ABANDONED_AFTER_SECONDS


def _stem(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".parquet")


class _Header(msgspec.Struct, frozen=True):
    layout: int


class StoredCheckpoint(_Header, frozen=True):
    """The content of a checkpoint file."""

    version: str
    document: str


def write_state(head: TableVersion, name: str, checkpoint: NewCheckpoint) -> None:
    assert checkpoint.document is not None
    with (
        head.folder.create(head.bookkeeping.state_file(name, "ledger")) as stream,
        pq.ParquetWriter(stream, LEDGER_SCHEMA, compression="zstd", write_page_checksum=True) as writer,
    ):
        for batch in checkpoint.ledger():
            writer.write_batch(batch.cast(LEDGER_SCHEMA))
    state = StoredCheckpoint(_LAYOUT, checkpoint.version, checkpoint.document)
    head.folder.write(head.bookkeeping.state_file(name, "checkpoint"), msgspec.json.encode(state))


def read_state(head: TableVersion) -> StoredCheckpoint:
    """Read the checkpoint of a version. Raises FileNotFoundError if a later commit has removed it."""
    content = head.folder.read(head.bookkeeping.state_file(head.state, "checkpoint"))
    try:
        if msgspec.json.decode(content, type=_Header).layout > _LAYOUT:
            message = f"The checkpoint of {head.folder.location} was written by a newer Headrace."
            raise RunError(Code.BAD_CHECKPOINT, message, "Upgrade Headrace.")
        return msgspec.json.decode(content, type=StoredCheckpoint)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(head, "checkpoint") from error


def read_ledger(head: TableVersion) -> Iterator[pa.RecordBatch]:
    """Read the ledger of a version. Raises FileNotFoundError, as `read_state` does."""
    path = head.folder.path(head.bookkeeping.state_file(head.state, "ledger"))
    with head.folder.storage.open_input_file(path) as stream:
        try:
            yield from pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True).iter_batches()
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, FileNotFoundError):
                raise
            raise damaged(head, "ledger") from error


def remove_state(head: TableVersion, state: str) -> None:
    if state != NO_STATE:
        for kind in _KINDS:
            head.folder.remove(head.bookkeeping.state_file(state, kind))


def remove_abandoned_states(head: TableVersion) -> None:
    """Remove the checkpoints that killed runs wrote for this table, or did not live to remove."""
    names = head.bookkeeping
    for file in filter(_is_abandoned, head.folder.entries(names.folder)):
        state, _, kind = file.base_name.partition(names.separator)
        if kind in _KINDS and state != head.state and names.is_own(state, head.state):
            remove_state(head, state)


def damaged(head: TableVersion, kind: str) -> RunError:
    message = f"{head.folder.location}/{head.bookkeeping.state_file(head.state, kind)} is missing or damaged."
    hint = "Restore it from a backup, or replace the table's rows with --full-refresh."
    return RunError(Code.BAD_CHECKPOINT, message, hint)
