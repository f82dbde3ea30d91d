"""Checkpoints as immutable files beside the table. The table's commit names one of them by its number.

`_headrace/NUMBER.checkpoint` is JSON: `layout`, `version` and `document`. `_headrace/NUMBER.ledger` is Parquet.
"""

import secrets
from collections.abc import Iterator

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from headrace.connectors.shared.lakehouse.claims import is_abandoned
from headrace.connectors.shared.lakehouse.folder import Folder
from headrace.contract import LEDGER_SCHEMA, NewCheckpoint
from headrace.errors import Code, RunError

_LAYOUT = 1
_FOLDER = "_headrace"
_KINDS = ("checkpoint", "ledger")


class _Header(msgspec.Struct, frozen=True):
    layout: int


class State(_Header, frozen=True):
    version: str
    document: str


def new_number() -> int:
    """Random, so that runs which race from one version never write the same files."""
    return 1 + secrets.randbits(62)


def write_state(folder: Folder, number: int, checkpoint: NewCheckpoint) -> None:
    assert checkpoint.document is not None
    with (
        folder.create(_name(number, "ledger")) as stream,
        pq.ParquetWriter(stream, LEDGER_SCHEMA, compression="zstd", write_page_checksum=True) as writer,
    ):
        for batch in checkpoint.ledger():
            writer.write_batch(batch.cast(LEDGER_SCHEMA))
    state = State(_LAYOUT, checkpoint.version, checkpoint.document)
    folder.write(_name(number, "checkpoint"), msgspec.json.encode(state))


def read_state(folder: Folder, number: int) -> State:
    """Raises FileNotFoundError if a later commit has removed it."""
    content = folder.read(_name(number, "checkpoint"))
    try:
        if msgspec.json.decode(content, type=_Header).layout > _LAYOUT:
            message = f"The checkpoint of {folder.location} was written by a newer Headrace."
            raise RunError(Code.BAD_CHECKPOINT, message, "Upgrade Headrace.")
        return msgspec.json.decode(content, type=State)
    except msgspec.DecodeError as error:
        raise damaged(folder, number, "checkpoint") from error


def read_ledger(folder: Folder, number: int) -> Iterator[pa.RecordBatch]:
    """Raises FileNotFoundError, as `read_state` does."""
    with folder.storage.open_input_file(folder.path(_name(number, "ledger"))) as stream:
        try:
            yield from pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True).iter_batches()
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, FileNotFoundError):
                raise
            raise damaged(folder, number, "ledger") from error


def remove_state(folder: Folder, number: int) -> None:
    for kind in _KINDS:
        folder.remove(_name(number, kind))


def abandoned_states(folder: Folder) -> set[int]:
    """The numbers of old files. One of them may be the table's."""
    old = (file.base_name.partition(".") for file in folder.entries(_FOLDER) if is_abandoned(file))
    return {int(number) for number, _, kind in old if number.isdecimal() and kind in _KINDS}


def damaged(folder: Folder, number: int, kind: str) -> RunError:
    return RunError(
        Code.BAD_CHECKPOINT,
        f"{folder.location}/{_name(number, kind)} is missing or damaged.",
        "Restore it from a backup, or drop the table and load it again.",
    )


def _name(number: int, kind: str) -> str:
    return f"{_FOLDER}/{number}.{kind}"
