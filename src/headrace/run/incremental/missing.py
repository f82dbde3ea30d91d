"""Evaluates the filters of past runs again, to tell which rows a sink was given."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from headrace.filters.duckdb_sql import to_sql
from headrace.run.incremental.cursor import Cursor
from headrace.sql.clocks import pinned
from headrace.state.history import overlap_of

WAS_DELIVERED = "__settled OR list_has_any(__accepting, string_split(__status, ',')) IS TRUE"
"""A disputed row was delivered if a pass that saw it, by the ledger, accepts it."""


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

    def outputs(self) -> str:
        """What WAS_DELIVERED needs to know of a row, as SQL over the source's table and its probes."""
        cursor = self._cursor
        by_ledger, by_runs, by_replays = ["''"], ["WHEN false THEN false"], []
        for number, old in self._passes.items():
            filters = self._filters[number]
            own = [_as_it_was(sql, "duckdb", old.clock) for sql in filters.source]
            probe = [self._probes[number]] if number in self._probes else []
            was_read = in_turn([to_sql(cursor.rows(old.region)), *probe, *own])
            was_kept = in_turn(_as_it_was(sql, "duckdb", old.clock) for sql in filters.downstream)
            # A row on which a filter fails was not seen by its pass, which would have failed too.
            by_ledger.append(f"CASE WHEN TRY({was_kept}) THEN '{number}' ELSE '' END")
            if old.is_replay:
                by_replays.append(in_turn([was_read, was_kept]))
            else:
                # Consecutive runs overlap, and the first that read a row decided it.
                by_runs.append(f"WHEN {was_read} THEN {was_kept}")
        disputed = to_sql(cursor.rows(overlap_of(cursor.track), *cursor.track.disputed))
        settled = " OR ".join([f"CASE {' '.join(by_runs)} ELSE false END", *by_replays])
        return (
            f"CASE WHEN {disputed} THEN [{', '.join(by_ledger)}] END AS __accepting, "
            f"CASE WHEN {disputed} THEN false ELSE {settled} END AS __settled"
        )


def _as_it_was(sql: str, dialect: str, clock: str | None) -> str:
    return pinned(sql, dialect, datetime.fromisoformat(clock)) if clock else sql


def in_turn(conditions: Iterable[str]) -> str:
    """An AND that evaluates no condition on a row that an earlier one dropped, where it might fail."""
    steps = "".join(f"WHEN CAST(({condition}) AS BOOLEAN) IS NOT TRUE THEN false " for condition in conditions)
    return f"CASE {steps}ELSE true END" if steps else "true"
