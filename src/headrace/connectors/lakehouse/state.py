"""Checkpoints as immutable files beside the table. The table's commit names one of them.

Each has two files: `checkpoint` is JSON with `layout`, `version` and `document`, and `ledger` is Parquet.
"""

from collections.abc import Iterator

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from headrace.connectors.lakehouse.bookkeeping import NO_STATE
from headrace.connectors.lakehouse.claims import is_abandoned
from headrace.connectors.lakehouse.table import TableVersion
from headrace.contract import LEDGER_SCHEMA, NewCheckpoint
from headrace.errors import Code, RunError

_LAYOUT = 1
_KINDS = ("checkpoint", "ledger")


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
    old = (
        file.base_name.partition(names.separator) for file in head.folder.entries(names.folder) if is_abandoned(file)
    )
    for state in {state for state, _, kind in old if kind in _KINDS and names.is_own(state, head.state)}:
        if state != head.state:
            remove_state(head, state)


def damaged(head: TableVersion, kind: str) -> RunError:
    return RunError(
        Code.BAD_CHECKPOINT,
        f"{head.folder.location}/{head.bookkeeping.state_file(head.state, kind)} is missing or damaged.",
        "Restore it from a backup, or replace the table's rows with --full-refresh.",
    )
