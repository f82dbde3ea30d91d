"""The folder of a table, on any storage, and what Headrace keeps in it: claims on data files, and checkpoints.

Before a load writes a data file, it claims it: a file in `claims/`, named after the load and the file, holds its path.
A claim is given up just before the commit, so a claimed file is never part of the table, and can be removed without
listing the table. The data files of expired snapshots are retired: one file in `claims/` lists them, and a run removes
them once their readers have had time to finish.

A checkpoint is two immutable files: `checkpoint` is JSON with `layout`, `version` and `document`, and `ledger` is
Parquet. The table's commit names one checkpoint.
"""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileInfo, FileSelector, FileSystem

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.contract import LEDGER_SCHEMA, NewCheckpoint
from headrace.errors import Code, RunError

NO_STATE = ""
ABANDONED_AFTER_SECONDS = 24 * 3600
"""An object store has no lock that would tell whether a run is alive, so age has to."""
_RETIRED_SECONDS = 15 * 60
_RETIRED = "retired"
"""Stands in the place of a load, in the name of a list of retired files."""
_LAYOUT = 1
_KINDS = ("checkpoint", "ledger")


class _Header(msgspec.Struct, frozen=True):
    layout: int


class StoredCheckpoint(_Header, frozen=True):
    """The content of a checkpoint file."""

    version: str
    document: str


class BookkeepingNames:
    """Names the checkpoint files in a folder that belongs to one table, and takes any file."""

    folder = "_headrace"
    claims = f"{folder}/claims"
    separator = "."
    """Stands between the two parts of a file's name."""

    def new_state(self, current: str) -> str:
        """The name of the checkpoint that follows `current`. Random, so that racing runs never write the same files."""
        return str(1 + secrets.randbits(62))

    def state_file(self, state: str, kind: str) -> str:
        return f"{self.folder}/{state}{self.separator}{kind}"

    def is_own(self, state: str, current: str) -> bool:
        """Whether the checkpoint `state` was written for the table whose checkpoint is `current`."""
        return state.isdecimal()


@dataclass(frozen=True)
class Folder:
    """A table's folder. Its methods take paths within it."""

    storage: FileSystem
    root: str
    location: str
    """The folder as the table's format and people write it."""
    names: BookkeepingNames

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def data_file(self, name: str, size: int) -> DataFile:
        return DataFile(self.storage, self.path(name), f"{self.location}/{name}", size)

    def create(self, name: str) -> pa.NativeFile:
        if self.storage.type_name == "local":
            self.storage.create_dir(self.path(name).rpartition("/")[0])
        return self.storage.open_output_stream(self.path(name), compression=None)

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as stream:
            stream.write(content)

    def read(self, name: str) -> bytes:
        with self.storage.open_input_stream(self.path(name), compression=None) as stream:
            return bytes(stream.read())

    def entries(self, name: str) -> list[FileInfo]:
        return list(self.storage.get_file_info(FileSelector(self.path(name), allow_not_found=True)))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.storage.delete_file(self.path(name))

    def write_state(self, state: str, checkpoint: NewCheckpoint) -> None:
        assert checkpoint.document is not None
        with (
            self.create(self.names.state_file(state, "ledger")) as stream,
            pq.ParquetWriter(stream, LEDGER_SCHEMA, compression="zstd", write_page_checksum=True) as writer,
        ):
            for batch in checkpoint.ledger():
                writer.write_batch(batch.cast(LEDGER_SCHEMA))
        stored = StoredCheckpoint(_LAYOUT, checkpoint.version, checkpoint.document)
        self.write(self.names.state_file(state, "checkpoint"), msgspec.json.encode(stored))

    def read_state(self, state: str) -> StoredCheckpoint:
        """Read a checkpoint. Raises FileNotFoundError if a later commit has removed it."""
        content = self.read(self.names.state_file(state, "checkpoint"))
        try:
            if msgspec.json.decode(content, type=_Header).layout > _LAYOUT:
                message = f"The checkpoint of {self.location} was written by a newer Headrace."
                raise RunError(Code.BAD_CHECKPOINT, message, "Upgrade Headrace.")
            return msgspec.json.decode(content, type=StoredCheckpoint)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.damaged(state, "checkpoint") from error

    def read_ledger(self, state: str) -> Iterator[pa.RecordBatch]:
        """Read the ledger of a checkpoint. Raises FileNotFoundError, as `read_state` does."""
        with self.storage.open_input_file(self.path(self.names.state_file(state, "ledger"))) as stream:
            try:
                yield from pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True).iter_batches()
            except FileNotFoundError:
                raise
            except (pa.ArrowInvalid, OSError) as error:
                raise self.damaged(state, "ledger") from error

    def remove_state(self, state: str) -> None:
        if state != NO_STATE:
            for kind in _KINDS:
                self.remove(self.names.state_file(state, kind))

    def remove_abandoned_states(self, current: str) -> None:
        """Remove the checkpoints that killed runs wrote for this table, or did not live to remove."""
        for file in filter(_is_abandoned, self.entries(self.names.folder)):
            state, _, kind = file.base_name.partition(self.names.separator)
            if kind in _KINDS and state != current and self.names.is_own(state, current):
                self.remove_state(state)

    def retire(self, names: Sequence[str]) -> None:
        """Have a later run remove data files that no version of the table has any more."""
        if names:
            own = f"{self.names.claims}/{_RETIRED}{self.names.separator}{secrets.token_hex(16)}"
            self.write(own, "\0".join(names).encode())

    def damaged(self, state: str, kind: str) -> RunError:
        message = f"{self.location}/{self.names.state_file(state, kind)} is missing or damaged."
        hint = "Restore it from a backup, or replace the table's rows with --full-refresh."
        return RunError(Code.BAD_CHECKPOINT, message, hint)


@dataclass(frozen=True)
class Claims:
    """The data files that one load has written and not yet committed."""

    folder: Folder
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
        """Remove the files of any load that has not claimed one for a long time, and those retired long enough."""
        for load, claims in self._by_load().items():
            if load == _RETIRED:
                self._remove(own for own in claims if _is_older(own, _RETIRED_SECONDS))
            elif all(map(_is_abandoned, claims)):
                self._remove(claims)

    def _claim_of(self, name: str) -> str:
        return f"{self.folder.names.claims}/{self.load}{self.folder.names.separator}{_stem(name)}"

    def _by_load(self) -> dict[str, list[FileInfo]]:
        loads: dict[str, list[FileInfo]] = {}
        for claim in self.folder.entries(self.folder.names.claims):
            loads.setdefault(claim.base_name.partition(self.folder.names.separator)[0], []).append(claim)
        return loads

    def _remove(self, claims: Iterable[FileInfo]) -> None:
        names = self.folder.names
        for claim in claims:
            own, (load, _, stem) = f"{names.claims}/{claim.base_name}", claim.base_name.partition(names.separator)
            try:
                listed = self.folder.read(own).decode(errors="replace")
            except FileNotFoundError:
                continue  # Another run is cleaning up too.
            for name in listed.split("\0"):
                # A claim that was cut short has no file yet.
                if (
                    name.endswith(".parquet")
                    and (load == _RETIRED or _stem(name) == stem)
                    and ".." not in name.split("/")
                ):
                    self.folder.remove(name)
            self.folder.remove(own)


def _is_abandoned(file: FileInfo) -> bool:
    return _is_older(file, ABANDONED_AFTER_SECONDS)


def _is_older(file: FileInfo, seconds: int) -> bool:
    return file.mtime_ns is not None and file.mtime_ns / 1e9 < time.time() - seconds


def _stem(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".parquet")
