"""The checkpoint of one sink: read before the run, and replaced in the commit that writes the rows."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from headrace.contract import LEDGER_SCHEMA, NewCheckpoint, Sink
from headrace.errors import Code, RunError
from headrace.spill import SpillFile
from headrace.state.checkpoint import StreamState, decode, encode


@dataclass(frozen=True)
class Change:
    old: StreamState | None
    new: StreamState | None
    entries: Callable[[], Iterator[pa.RecordBatch]] | None = None
    """Its new ledger. None keeps the stored one."""


class Books:
    """With `afresh`, whatever is stored counts for nothing, and the commit discards it.

    With `after_rebuild`, another flow of this run does that first.
    """

    def __init__(self, sink: Sink, name: str, *, afresh: bool = False, after_rebuild: bool = False) -> None:
        self.sink = sink
        self.name = name
        self.afresh = afresh
        self.stored = sink.checkpoint()
        self.tracks = () if afresh or after_rebuild else decode(self.stored.document, name)

    def entries(self, track: StreamState | None) -> Iterator[pa.RecordBatch]:
        return self._entries(self.stored.version, [track.id] if track and track.bases else [])

    def _entries(self, version: str | None, ids: Collection[str]) -> Iterator[pa.RecordBatch]:
        for batch in self.sink.ledger(version) if version and ids else ():
            yield batch.filter(pc.is_in(batch.column("source"), pa.array(list(ids)))).cast(LEDGER_SCHEMA)

    def conflict(self) -> RunError:
        message = f"Another run changed '{self.name}' while this one was reading, so this one wrote nothing there."
        return RunError(Code.CONFLICT, message, "Run again; it goes on from what the other run loaded.")

    def commit(self, tokens: Sequence[object], changes: Sequence[Change], *, empties: bool = False) -> int:
        """Tracks of other flows into the same table may have moved since they were read, and are carried over."""
        stored = self.sink.checkpoint()
        tracks = () if self.afresh else decode(stored.document, self.name)
        for change in changes:
            names = {(track.sink, track.source) for track in (change.old, change.new) if track}
            if [track for track in tracks if (track.sink, track.source) in names] != [change.old] * bool(change.old):
                raise self.conflict()
        others = [] if empties else [track for track in tracks if all(track != change.old for change in changes)]
        version = secrets.token_hex(8)
        ours = [replace(change.new, revision=version) for change in changes if change.new]

        def entries() -> Iterator[pa.RecordBatch]:
            unchanged = [*others, *(change.new for change in changes if change.new and not change.entries)]
            yield from self._entries(stored.version, [track.id for track in unchanged if track.bases])
            for change in changes:
                yield from change.entries() if change.entries else ()

        document = encode((*others, *ours)) if others or ours else None
        with SpillFile() as spill:
            for batch in entries() if document else ():
                spill.append_batch(batch)

            def ledger() -> pa.RecordBatchReader:
                return pa.RecordBatchReader.from_batches(LEDGER_SCHEMA, spill.batches())

            return self.sink.commit(tokens, NewCheckpoint(stored.version, version, document, ledger))
