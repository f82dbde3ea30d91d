"""What a folder sink keeps under `_headrace/`, and what that says about the folder's files.

The formats are described in docs/connectors/files.md.
"""

import re
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import msgspec
import pyarrow as pa
from pyarrow.fs import FileSystem

from headrace.errors import Code, RunError

BOOKKEEPING = "_headrace"
STATE = "state"
INTENT = "intent"
LAYOUT = 1
"""The version of both records."""

_PART = re.compile(r"(?:^|/)part-\d{8}T\d{12}-[0-9a-f]{8}-\d{5,}\.\w+$")

TablePath = Annotated[str, msgspec.Meta(pattern=r"\A(?:[^/\x00]*=[^/\x00]*/)*[^/\x00.][^/\x00]*\Z")]
"""A file in the table's folder or in a partition of it, and nowhere else."""
CommitId = Annotated[str, msgspec.Meta(pattern=r"\A\d{8}T\d{12}-[0-9a-f]{8}\Z")]


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    layout: int


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: str
    document: str
    ledger: CommitId


class State(Versioned, frozen=True, kw_only=True, forbid_unknown_fields=True):
    commit: CommitId
    holds: Literal["parts", "other files", "nothing"]
    format: Literal["parquet", "csv", "tsv"]
    delimiter: str
    partition_by: tuple[str, ...]
    columns: bytes | None
    """An Arrow schema; None if only a checkpoint was ever committed."""
    checkpoint: Checkpoint | None

    def __post_init__(self) -> None:
        try:
            self.schema()
        except (OSError, pa.ArrowException) as error:
            raise ValueError(f"its columns are not an Arrow schema ({error})") from error

    def schema(self) -> pa.Schema | None:
        return None if self.columns is None else pa.ipc.read_schema(pa.py_buffer(self.columns))

    def describes(self, data_files: list[str]) -> bool:
        """False once the data files that it was committed with are gone: the table was dropped."""
        if self.holds == "parts":
            return any(map(is_part, data_files))
        return self.holds == "nothing" or bool(data_files)


class Intent(Versioned, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A commit that has begun. It has happened if the state names it, and otherwise it has not."""

    commit: CommitId
    add: tuple[TablePath, ...]
    remove: tuple[TablePath, ...]


@dataclass(frozen=True)
class Records:
    state: State | None = None
    intent: Intent | None = None

    def strays(self) -> tuple[str, ...]:
        """Files that may be in the folder, and are no part of the table."""
        if self.intent is None:
            return ()
        return self.intent.remove if self.state and self.state.commit == self.intent.commit else self.intent.add


def is_part(path: str) -> bool:
    """Whether a sink wrote this file."""
    return _PART.search(path) is not None


def read_records(storage: FileSystem, table: str) -> Records:
    """Both records as they were at one moment, with no lock: the state is the same before and after the intent."""
    while True:
        state = _read(storage, f"{table}/{BOOKKEEPING}/{STATE}", State)
        intent = _read(storage, f"{table}/{BOOKKEEPING}/{INTENT}", Intent)
        if state == _read(storage, f"{table}/{BOOKKEEPING}/{STATE}", State):
            return Records(state, intent)


def damaged(path: str, detail: object) -> RunError:
    return RunError(
        Code.BAD_CHECKPOINT,
        f"{path} is damaged: {detail}.",
        f"Restore it from a backup, or remove the table's {BOOKKEEPING} folder and run with --full-refresh.",
    )


R = TypeVar("R", bound=Versioned)


def _read(storage: FileSystem, path: str, model: type[R]) -> R | None:
    try:
        with storage.open_input_file(path) as stream:
            content = stream.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        layout = msgspec.json.decode(content, type=Versioned).layout
        if layout > LAYOUT:
            message = f"{path} was written by a newer Headrace (layout {layout}; this one reads {LAYOUT})."
            raise RunError(Code.BAD_CHECKPOINT, message, "Upgrade Headrace.")
        return msgspec.json.decode(content, type=model)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(path, error) from error
