"""The share of one sink in the rows that were read: which of them it gets, and what its checkpoint becomes."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from functools import partial

from msgspec import structs

from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.filters import all_of, any_of
from headrace.run.incremental.ahead import schema_of, stored_schema
from headrace.run.incremental.books import Books, Change
from headrace.run.incremental.cursor import Cursor
from headrace.run.incremental.drift import Drift
from headrace.run.incremental.ledger import Ledger
from headrace.run.incremental.missing import WAS_DELIVERED, History, in_turn
from headrace.run.incremental.sighting import Sighting
from headrace.run.keys import latest
from headrace.run.rows import ROW
from headrace.run.spool import Choice, Spool
from headrace.sql.quoting import quote_names
from headrace.state.checkpoint import StreamState
from headrace.state.history import overlap_of


class Share:
    def __init__(
        self,
        cursor: Cursor,
        books: Books,
        stored: StreamState | None,
        engine: DuckDBEngine,
        now: datetime,
        *,
        is_in_place: bool,
    ) -> None:
        """`is_in_place`: a change of a column of the source rewrites its rows."""
        self.cursor = cursor
        self.stored = stored
        self.now = now
        self.history = History(cursor) if cursor.is_missing else None
        self.ledger: Ledger | None = None
        self.bases: list[int] = []
        if cursor.appends:
            self.ledger = Ledger(engine, cursor.columns, books.entries(stored if cursor.has_mark else None))
            self.bases = self.ledger.bases(cursor.rows(cursor.reach))
        self.seen = Sighting()
        self.after = cursor.track
        self._pass = 0
        self._is_in_place = is_in_place

    @property
    def columns(self) -> set[str]:
        """What must be read for the bookkeeping, whatever is used downstream."""
        cursor, increment = self.cursor, self.cursor.increment
        recorded = [increment.basis, *(cursor.track.bases[number] for number in self.bases)] if cursor.appends else []
        tested = increment.filters.columns if self._picks_latest else ()
        return {*increment.columns, *tested, *(self.history.columns if self.history else ())}.union(*recorded)

    @property
    def has_old_basis(self) -> bool:
        return any(self.cursor.track.bases[number] != self.cursor.increment.basis for number in self.bases)

    @property
    def _picks_latest(self) -> bool:
        """Among the rows of one key the sink chooses itself, unless it lacks the watermark or some of the rows."""
        cursor, increment = self.cursor, self.cursor.increment
        is_blind = cursor.is_missing or not cursor.delivery.latest_by
        return cursor.delivery.is_keyed and is_blind and increment.keys is not None and not increment.filters.opaque

    @property
    def takes_every_row(self) -> bool:
        """Whether rows can go to the sink as they are read."""
        return not (self.bases or self.cursor.limit or self.cursor.replay or self._picks_latest)

    def settle(self, spool: Spool, seen: Sighting) -> Choice:
        """`spool` holds at least the rows that the next checkpoint records."""
        cursor, self.seen = self.cursor, seen
        offered = cursor.rows(cursor.region)
        self.after, self._pass = cursor.finished(seen, self.now)
        if self.ledger:
            old = [overlap_of(cursor.track)] if self.bases else []
            rows = all_of([offered, any_of([cursor.rows(*old), cursor.recorded(self.after)])])
            basis = cursor.track.bases.index(cursor.increment.basis)
            now = schema_of(cursor.track) if cursor.increment.source else spool.schema
            drift = Drift(schema_of(self.stored) if self.stored else now, now, self._is_in_place)
            self.ledger.match(spool, rows, cursor.track, basis, self.bases, drift)
            is_blank = drift.was_blank if cursor.replay else self.ledger.is_blank(cursor.recorded(self.after))
            self.after = structs.replace(self.after, schema=stored_schema(drift.to_store(is_blank=is_blank)))
        choice = Choice(offered)
        if self._picks_latest:
            choice = replace(choice, only=spool.numbers(self._latest(spool)))
        if self.history:
            known = self.ledger.known if self.ledger else f"SELECT 0 AS {ROW}, NULL::VARCHAR AS __status WHERE false"
            judged = f"{spool.select(self.history.outputs(), choice)} LEFT JOIN ({known}) USING ({ROW})"
            return Choice(only=spool.numbers(f"SELECT {ROW} FROM {judged} WHERE NOT ({WAS_DELIVERED})"))
        if self.ledger and self.bases and not cursor.replay:
            return replace(choice, without=spool.numbers(self.ledger.known))
        return choice

    def _latest(self, spool: Spool) -> str:
        cursor, increment = self.cursor, self.cursor.increment
        keys = {f"__key{number}": key.sql for number, key in enumerate(increment.keys or ())}
        outputs = ", ".join([*(f"{sql} AS {name}" for name, sql in keys.items()), quote_names(increment.columns)])
        kept = spool.select(outputs, Choice(cursor.rows(cursor.reach)), in_turn(increment.filters.downstream))
        return latest(kept, ", ".join(keys), increment.columns)

    @property
    def change(self) -> Change | None:
        """None while there is no mark, and no row to take one from."""
        cursor = self.cursor
        if not cursor.has_mark and (cursor.replay or not self.seen.rows):
            return None
        if self.ledger is None:
            return Change(self.stored, self.after, lambda: iter(()))
        entries = partial(self.ledger.updated, self.after, cursor.recorded(self.after), self._pass, bool(cursor.replay))
        return Change(self.stored, self.after, entries)

    @property
    def has_news(self) -> bool:
        """A pass that met no new row is not worth a commit."""
        if self.change is None:
            return False
        is_same = self.stored is not None and structs.replace(self.after, passes=self.stored.passes) == self.stored
        return bool(self.cursor.replay or not is_same or (self.ledger and self.ledger.has_news))
