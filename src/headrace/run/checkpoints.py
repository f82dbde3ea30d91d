"""Reads the checkpoint of a sink before a load, and replaces it in the commit that writes the rows."""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from headrace.classes import dataclass
from headrace.connectors.database.failures import conflict
from headrace.contract import LEDGER_SCHEMA, NewCheckpoint, Sink, Stored
from headrace.errors import Code, RunError
from headrace.run.options import RunOptions
from headrace.state.checkpoint import Document, MirrorState, RejectsMark, StreamState, TableOrigin, decode, encode


@dataclass(frozen=True)
class StateChange:
    """The replacement of one stream's state. None stands for no state."""

    old: StreamState | None
    new: StreamState | None
    entries: Callable[[], Iterator[pa.RecordBatch]] | None = None
    """Yields its new ledger. None keeps the stored one."""


class CheckpointStore:
    """The states that one sink's table holds, for all the sinks and sources that load it."""

    def __init__(
        self, sink: Sink, name: str, options: RunOptions | None = None, origin: TableOrigin | None = None
    ) -> None:
        """If the `options` rebuild the table, what is stored counts for nothing, and the first commit discards it."""
        self.sink = sink
        self.name = name
        self.afresh = bool(options and options.full_refresh)
        self.stored = sink.checkpoint()
        is_void = self.afresh or (options and options.after_rebuild)
        document = decode(None if is_void else self.stored.document, name)
        self.states, self.mirror = document.tracks, document.mirror
        self._origin = origin or document.origin
        self._rejects = document.rejects
        self._passed: list[RejectsMark] = []
        self.has_news = False
        """Whether it has passed rejects that are worth a commit when there is no row."""

    @property
    def goes_on(self) -> bool:
        """Whether the table exists, and this sink has a mark in it."""
        return self.stored.exists and any(s.sink == self.name and s.floors is not None for s in self.states)

    def entries(self, state: StreamState) -> Iterator[pa.RecordBatch]:
        """Yield the ledger of one stream."""
        return self._entries(self.stored.version, [state])

    def unclaimed(self, labels: Collection[str], sources: Collection[str]) -> list[StreamState]:
        """Return the states whose sink is not among the project's `labels`, or whose source is not among `sources`."""
        return [s for s in self.states if s.sink not in labels or (s.source and s.source not in sources)]

    def rejects_mark(self, source: str) -> RejectsMark | None:
        """Return how far this sink has gone past the rejects of a joint."""
        return next((mark for mark in self._rejects if (mark.sink, mark.source) == (self.name, source)), None)

    def pass_rejects(self, mark: RejectsMark, *, is_news: bool = False) -> None:
        """Have the next commit store a mark."""
        self._passed.append(mark)
        self.has_news |= is_news

    def conflict(self) -> RunError:
        return conflict(f"'{self.name}'")

    def commit(self, tokens: Sequence[object], changes: Sequence[StateChange], *, empties: bool = False) -> int:
        """Commit staged rows and `changes` together, if those streams are as they were read. Returns the rows written.

        The table's other streams may have moved since, and are carried over, unless the write `empties` the table.
        The state of a mirror never is: its checksums say nothing of these rows.
        """
        return self._commit(self.sink.checkpoint(), tokens, changes, empties=empties)

    def _commit(
        self, stored: Stored, tokens: Sequence[object], changes: Sequence[StateChange], *, empties: bool
    ) -> int:
        found = decode(None if self.afresh else stored.document, self.name)
        states, rejects = found.tracks, _furthest([*(() if empties else found.rejects), *self._passed])
        for change in changes:
            names = {(state.sink, state.source) for state in (change.old, change.new) if state}
            if [state for state in states if (state.sink, state.source) in names] != list(filter(None, [change.old])):
                raise self.conflict()
        others = [] if empties else [state for state in states if all(state != change.old for change in changes)]
        version = secrets.token_hex(8)
        ours = [replace(change.new, revision=version) for change in changes if change.new]
        unchanged = [*others, *(change.new for change in changes if change.new and not change.entries)]

        def entries() -> Iterator[pa.RecordBatch]:
            # The old entries come first: a sink with one connection reads them before it starts to write.
            yield from self._entries(stored.version, unchanged)
            for change in changes:
                if change.entries:
                    yield from change.entries()

        is_blank = not (others or ours or self._origin or rejects)
        document = None if is_blank else encode((*others, *ours), origin=self._origin, rejects=rejects)
        checkpoint = NewCheckpoint(
            stored.version, version, document, lambda: pa.RecordBatchReader.from_batches(LEDGER_SCHEMA, entries())
        )
        return self.sink.commit(tokens, checkpoint)

    def commit_in_place(self, tokens: Sequence[object]) -> int:
        """Commit staged rows and keep every mark, if no run at all has committed since the checkpoint was read."""
        return self._commit(self.stored, tokens, [StateChange(state, state) for state in self.states], empties=False)

    def commit_mirror(self, sink: Sink, tokens: Sequence[object], state: MirrorState) -> int:
        """Commit what `sink` has staged with a mirror's state alone, if no other run has committed meanwhile."""
        if not sink.keeps_checkpoint:
            return sink.commit(tokens, None)
        checkpoint = _replacement(self.stored, encode(mirror=state, origin=self._origin))
        written = sink.commit(tokens, checkpoint)
        self.stored = Stored(True, self.stored.has_rows, checkpoint.version, checkpoint.document)
        return written

    def _entries(self, version: str | None, states: Sequence[StreamState]) -> Iterator[pa.RecordBatch]:
        if version and (ids := [state.id for state in states if state.bases]):
            for batch in self.sink.ledger(version):
                yield batch.filter(pc.is_in(batch.column("source"), pa.array(ids))).cast(LEDGER_SCHEMA)


def _furthest(marks: Iterable[RejectsMark]) -> tuple[RejectsMark, ...]:
    """Return one mark for each sink and source, with the latest of their times."""
    found: dict[tuple[str, str], RejectsMark] = {}
    for mark in marks:
        old = found.get((mark.sink, mark.source), mark)
        modified = max(filter(None, (old.modified, mark.modified)), default=None)
        found[mark.sink, mark.source] = replace(mark, run=max(old.run, mark.run), modified=modified)
    return tuple(found.values())


def revisions(states: Sequence[StreamState], sink: str) -> list[str]:
    """Return what tells one commit of a sink's states from the next."""
    return [state.revision for state in states if state.sink == sink]


def stored_document(sink: Sink) -> tuple[Stored, Document]:
    """Read a checkpoint. One that cannot be read holds nothing that any run would go by."""
    try:
        stored = sink.checkpoint()
        return stored, decode(stored.document, sink.location)
    except RunError as error:
        if error.diagnostics[0].code != Code.BAD_CHECKPOINT:
            raise
        return Stored(exists=True, has_rows=True), decode(None, sink.location)


def without_mirror(sink: Sink) -> NewCheckpoint | None:
    """Return the removal of a mirror's state, for a write that keeps no state of its own. None if there is none."""
    if not sink.keeps_checkpoint:
        return None
    stored, document = stored_document(sink)
    return _replacement(stored, None) if document.mirror else None


def _replacement(stored: Stored, document: str | None) -> NewCheckpoint:
    """Return the checkpoint that takes the place of `stored`, with no ledger."""
    return NewCheckpoint(
        stored.version, secrets.token_hex(8), document, lambda: pa.RecordBatchReader.from_batches(LEDGER_SCHEMA, ())
    )
