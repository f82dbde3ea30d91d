"""Evaluates the filters of past runs again, to tell which rows a sink was given."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from headrace.filters.duckdb_sql import to_sql
from headrace.run.incremental.cursor import Cursor
from headrace.sql.clocks import pinned
from headrace.state.history import overlap_of


class History:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._passes = cursor.past_passes()
        self._filters = {number: cursor.track.filters[old.filters] for number, old in self._passes.items()}
        natives = {
            number: _as_it_was(native, cursor.increment.dialect or "", old.native_clock)
            for number, old in self._passes.items()
            if (native := self._filters[number].native)
        }
        names = {native: f"__probe{number}" for number, native in natives.items()}
        self._probes = {number: names[native] for number, native in natives.items()}
        self.probes = tuple((name, native) for native, name in names.items())
        """Old native filters, for the database to evaluate."""
        self.columns = {column for filters in self._filters.values() for column in filters.columns}

    def was_delivered(self) -> str:
        """SQL over the source's rows as `__self`, their probes, and `__status` from the ledger. Never NULL."""
        cursor = self._cursor
        by_ledger, by_runs, by_replays = ["false"], ["WHEN false THEN false"], []
        for number, old in self._passes.items():
            filters = self._filters[number]
            own = [_as_it_was(sql, "duckdb", old.clock) for sql in filters.source]
            probe = [self._probes[number]] if number in self._probes else []
            was_read = in_turn([to_sql(cursor.rows(old.region)), *probe, *own])
            was_kept = in_turn(_as_it_was(sql, "duckdb", old.clock) for sql in filters.downstream)
            by_ledger.append(in_turn([f"'{number}' IN string_split(__status, ',')", was_kept]))
            if old.is_replay:
                by_replays.append(in_turn([was_read, was_kept]))
            else:
                # Consecutive runs overlap, and the first that read a row decided it.
                by_runs.append(f"WHEN {was_read} THEN {was_kept}")
        disputed = to_sql(cursor.rows(overlap_of(cursor.track), *cursor.track.disputed))
        settled = " OR ".join([f"CASE {' '.join(by_runs)} ELSE false END", *by_replays])
        return f"CASE WHEN {disputed} THEN {' OR '.join(by_ledger)} ELSE {settled} END"


def _as_it_was(sql: str, dialect: str, clock: str | None) -> str:
    return pinned(sql, dialect, datetime.fromisoformat(clock)) if clock else sql


def in_turn(conditions: Iterable[str]) -> str:
    """An AND that evaluates no condition on a row that an earlier one dropped, where it might fail."""
    steps = "".join(f"WHEN CAST(({condition}) AS BOOLEAN) IS NOT TRUE THEN false " for condition in conditions)
    return f"CASE {steps}ELSE true END" if steps else "true"
