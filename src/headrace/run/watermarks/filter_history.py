"""Evaluates the filters of past runs again, to tell which rows a sink was given."""

from datetime import datetime

from headrace.filters.duckdb_sql import to_sql
from headrace.run.numbered_rows import NumberedRows, RowFilter, in_turn
from headrace.run.stream import ROW
from headrace.run.watermarks.cursor import WatermarkCursor
from headrace.sql.clocks import pinned
from headrace.state.checkpoint import ProcessedInterval, Region
from headrace.state.transitions import overlap_of


class FilterHistory:
    """The filters that were in force over a cursor's region, with `now()` as it was."""

    def __init__(self, cursor: WatermarkCursor) -> None:
        self._cursor = cursor
        self._intervals = _intervals_over(cursor)
        self._filters = {number: cursor.state.filters[old.filters] for number, old in self._intervals.items()}
        natives = {
            number: _as_it_was(native, cursor.input.dialect or "", old.native_clock)
            for number, old in self._intervals.items()
            if (native := self._filters[number].native)
        }
        names = {native: f"__hr_probe{number}" for number, native in natives.items()}
        self._probes = {number: names[native] for number, native in natives.items()}
        self.probes = tuple((name, native) for native, name in names.items())
        """Old native filters, for the database to evaluate."""
        self.columns = {column for filters in self._filters.values() for column in filters.columns}

    def undelivered(self, numbered: NumberedRows, offered: RowFilter) -> RowFilter:
        """Pick those of the `offered` rows that the sink never got.

        A disputed row was delivered if an interval that saw it, by the ledger, accepts it.
        """
        ledger = self._cursor.ledger
        known = ledger.known if ledger else f"SELECT 0 AS {ROW}, NULL::VARCHAR AS __hr_status WHERE false"
        judged = f"{numbered.select(self._verdicts(), offered)} LEFT JOIN ({known}) USING ({ROW})"
        delivered = "__hr_settled OR list_has_any(__hr_accepting, string_split(__hr_status, ',')) IS TRUE"
        return RowFilter(only=numbered.numbers(f"SELECT {ROW} FROM {judged} WHERE NOT ({delivered})"))

    def _verdicts(self) -> str:
        """Return SQL for the intervals that accept a disputed row, and for whether any other row was delivered."""
        cursor = self._cursor
        by_ledger, by_runs, by_replays = ["''"], ["WHEN false THEN false"], []
        for number, old in self._intervals.items():
            filters = self._filters[number]
            own = [_as_it_was(sql, "duckdb", old.clock) for sql in filters.source]
            probe = [self._probes[number]] if number in self._probes else []
            was_read = in_turn([to_sql(cursor.rows(old.region)), *probe, *own])
            was_kept = in_turn(_as_it_was(sql, "duckdb", old.clock) for sql in filters.downstream)
            # A row on which a filter fails was not seen by its run, which would have failed too.
            by_ledger.append(f"CASE WHEN TRY({was_kept}) THEN '{number}' ELSE '' END")
            if old.is_replay:
                by_replays.append(in_turn([was_read, was_kept]))
            else:
                # Consecutive runs overlap, and the first that read a row decided it.
                by_runs.append(f"WHEN {was_read} THEN {was_kept}")
        disputed = to_sql(cursor.rows(overlap_of(cursor.state), *cursor.state.disputed))
        settled = " OR ".join([f"CASE {' '.join(by_runs)} ELSE false END", *by_replays])
        return (
            f"CASE WHEN {disputed} THEN [{', '.join(by_ledger)}] END AS __hr_accepting, "
            f"CASE WHEN {disputed} THEN false ELSE {settled} END AS __hr_settled"
        )


def obstacle_to_missing(cursor: WatermarkCursor) -> str | None:
    """Return why the rows that were delivered cannot be told from the others; None if they can."""
    today, source = cursor.input.filters, cursor.input.source
    for filters in (today, *(cursor.state.filters[old.filters] for old in _intervals_over(cursor).values())):
        if filters.opaque:
            return f"its rows {'pass' if filters is today else 'passed'} through {filters.opaque}"
        if filters.query != today.query:
            return "its query has changed"
        if filters.native and not cursor.input.dialect:
            return "an old filter is in the dialect of a database"
        if source and (gone := set(filters.columns) - {ref.name for ref in source.base}):
            return f"an old filter needs the column '{min(gone)}', which is gone"
    return None


def _intervals_over(cursor: WatermarkCursor) -> dict[int, ProcessedInterval]:
    """Return the intervals that may hold a row of the cursor's region, by number."""
    first, region = cursor.columns.names[0], cursor.region

    def is_apart(old: Region) -> bool:
        top, floor = (old.ceiling or {}).get(first), (old.floors or {}).get(first)
        is_below = region.start is not None and top is not None and top < region.start
        return is_below or (len(cursor.columns) == 1 and bool(region.end and floor and not floor.mark < region.end))

    return {number: old for number, old in enumerate(cursor.state.passes) if not is_apart(old.region)}


def _as_it_was(sql: str, dialect: str, clock: str | None) -> str:
    return pinned(sql, dialect, datetime.fromisoformat(clock)) if clock else sql
