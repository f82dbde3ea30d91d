"""What a folder sink keeps under `_headrace/`, and what that says about the folder's files.

The formats are described in docs/connectors/files.md.
"""

import re
from contextlib import suppress
from typing import Annotated, Literal, TypeVar

import msgspec
import pyarrow as pa
from pyarrow.fs import FileSystem

from headrace.classes import dataclass
from headrace.connectors.datafiles.s3 import is_s3
from headrace.errors import Code, RunError

BOOKKEEPING = "_headrace"
STATE = "state"
INTENT = "intent"
LEDGER = "ledger-"
STAGING = "staging-"
FILE_STAGING = ".headrace-staging-"
"""How the name of a staging folder beside a single file starts."""
LAYOUT = 1
"""The version of both records."""

_PART = re.compile(r"(?:^|/)part-\d{8}T\d{12}-[0-9a-f]{8}-\d{5,}\.\w+(?:\.gz|\.zst)?$")

_INNER = r"(?:(?=[^/]*=)|(?!\.)(?=[^/]*\d\d))[^/\x00]*"

R = TypeVar("R", bound="Versioned")
TablePath = Annotated[str, msgspec.Meta(pattern=rf"\A(?:{_INNER}/)*[^/\x00.][^/\x00]*\Z")]
"""A file in the table's folder, or in a partition or a dated folder of it, and nowhere else."""
StagedPath = Annotated[str, msgspec.Meta(pattern=r"\A_headrace/staging-[0-9a-f]+/[0-9a-f]+\.staged\Z")]
CommitId = Annotated[str, msgspec.Meta(pattern=r"\A\d{8}T\d{12}-[0-9a-f]{8}\Z")]


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    """A stored record, with the version of its format."""

    layout: int


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A sink's checkpoint, and the commit that wrote its ledger."""

    version: str
    document: str
    ledger: CommitId


class FolderState(Versioned, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The table as of its last commit."""

    commit: CommitId
    holds: Literal["parts", "other files", "nothing"]
    format: Literal["parquet", "csv", "tsv", "jsonl", "json", "avro"]
    delimiter: str
    header: bool = True
    partition_by: tuple[str, ...]
    columns: bytes | None
    """An Arrow schema; None if only a checkpoint was ever committed."""
    checkpoint: Checkpoint | None
    pending: "Pending | None" = None

    def __post_init__(self) -> None:
        try:
            self.schema()
        except (OSError, pa.ArrowException) as error:
            raise ValueError(f"its columns are not an Arrow schema ({error})") from error

    def schema(self) -> pa.Schema | None:
        return None if self.columns is None else pa.ipc.read_schema(pa.py_buffer(self.columns))

    def file_schema(self) -> pa.Schema:
        """Return the columns that the files hold, which are those that are not in the names of folders."""
        return pa.schema(field for field in self.schema() or () if field.name not in self.partition_by)

    def describes(self, data_files: list[str]) -> bool:
        """Tell whether the data files that it was committed with are still there. If not, the table was dropped."""
        if self.holds == "parts":
            return any(map(is_part, data_files))
        return self.holds == "nothing" or bool(data_files)


class Intent(Versioned, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A commit that has begun. It has happened if the state names it, and otherwise it has not."""

    commit: CommitId
    add: tuple[TablePath, ...]
    remove: tuple[TablePath, ...]


class Pending(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is left to do of a commit. On S3 only one object changes at a time, so the state itself holds this."""

    intent: Intent
    staged: tuple[StagedPath, ...]
    """The source of each file to add, and then that of the ledger, if there is a new one."""
    before: FolderState | None
    """What readers go by until `is_copied`."""
    is_copied: bool = False


@dataclass(frozen=True)
class FolderRecords:
    """A folder's state and intent at one moment."""

    state: FolderState | None = None
    intent: Intent | None = None

    def strays(self) -> tuple[str, ...]:
        """Files that may be in the folder, and are no part of the table."""
        if self.intent is None:
            return ()
        return self.intent.remove if self.state and self.state.commit == self.intent.commit else self.intent.add


@dataclass(frozen=True)
class FolderChange:
    """One commit to a folder."""

    state: FolderState
    intent: Intent
    staged: tuple[str, ...]
    """The staged file for each that the intent adds."""
    ledger: str | None
    model: str | None
    """A file of the table whose permissions the new ones get."""


def is_part(path: str) -> bool:
    """Whether a sink wrote this file."""
    return _PART.search(path) is not None


def read_records(storage: FileSystem, table: str, *, lenient: bool = False) -> FolderRecords:
    """Both records as they were at one moment, with no lock: the state is the same before and after the intent.

    With `lenient`, a record that cannot be read counts as none.
    """
    state_path, intent_path = (f"{table}/{BOOKKEEPING}/{name}" for name in (STATE, INTENT))
    intent = None
    while True:
        content = _content(storage, state_path)
        if not is_s3(storage):
            intent = _content(storage, intent_path)
        elif content is None or _is_whole(content):
            # On S3 the state tells all.
            break
        if content == _content(storage, state_path):
            break
    state = None
    try:
        state = None if content is None else decode(content, state_path, FolderState)
        if state and state.pending:
            return FolderRecords(state if state.pending.is_copied else state.pending.before, state.pending.intent)
        return FolderRecords(state, None if intent is None else decode(intent, intent_path, Intent))
    except RunError:
        if not lenient:
            raise
        return FolderRecords(state)


def ledger_name(commit: str) -> str:
    return f"{BOOKKEEPING}/{LEDGER}{commit}"


def encode(record: Versioned) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record))


def damaged(path: str, detail: object) -> RunError:
    hint = "Restore it from a backup, or run the table's sink with --full-refresh."
    return RunError(Code.BAD_CHECKPOINT, f"{path} is damaged: {detail}.", hint)


def _is_whole(content: bytes) -> bool:
    """pyarrow cuts or pads an object that changes between its requests for the size and for the bytes."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        msgspec.json.decode(content, type=Versioned)
        return True
    return False


def _content(storage: FileSystem, path: str) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError), storage.open_input_file(path) as stream:
        return bytes(stream.read())
    return None


def decode(content: bytes, path: str, model: type[R]) -> R:
    try:
        layout = msgspec.json.decode(content, type=Versioned).layout
        if layout > LAYOUT:
            message = f"{path} was written by a newer Headrace (layout {layout}; this one reads {LAYOUT})."
            raise RunError(Code.BAD_CHECKPOINT, message, "Upgrade Headrace.")
        return msgspec.json.decode(content, type=model)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(path, error) from error
