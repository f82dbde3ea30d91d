"""Evaluates the filters of past runs again, to tell which rows a sink was given."""

import re
from datetime import datetime, timedelta

from headrace.errors import Code, RunError
from headrace.filters.duckdb_sql import to_sql
from headrace.run.numbered_rows import NumberedRows, RowFilter, in_turn
from headrace.run.stream import NOTE, ROW
from headrace.run.watermarks.cursor import WatermarkCursor
from headrace.sql.native import is_monotonic, pinned, uses_clock
from headrace.state.checkpoint import ProcessedInterval, Region
from headrace.state.transitions import overlap_of


class FilterHistory:
    """The filters that were in force over a cursor's region, with `now()` as it was."""

    def __init__(self, cursor: WatermarkCursor) -> None:
        self._cursor = cursor
        self._intervals = _intervals_over(cursor)
        self.columns = {name for old in self._intervals.values() for name in cursor.filters_of(old).columns}
        self._probes: dict[str, str] = {}
        self._verdicts = dict.fromkeys(self._verdict_sql(in_doubt) for in_doubt in (True, False))
        self.probes = tuple((name, native) for native, name in self._probes.items())
        """Old native filters, for the database to evaluate."""

    def undelivered(self, numbered: NumberedRows, offered: RowFilter) -> RowFilter:
        """Pick those of the `offered` rows that the sink never got. Raises if that depends on a clock that is unknown.

        A disputed row was delivered if an interval that saw it, by the ledger, accepts it.
        """
        cursor, answers = self._cursor, []
        known = cursor.ledger.known if cursor.ledger else f"SELECT 0 AS {ROW}, NULL::VARCHAR AS __hr_status WHERE false"
        delivered = "__hr_settled OR list_has_any(__hr_accepting, string_split(__hr_status, ',')) IS TRUE"
        for verdicts in self._verdicts:
            judged = f"{numbered.select(verdicts, offered)} LEFT JOIN ({known}) USING ({ROW})"
            answers.append(numbered.numbers(f"SELECT {ROW} FROM {judged} WHERE NOT ({delivered})"))
        if answers[0] != answers[-1]:
            message = (
                f"The rows that '{cursor.sink.joint.label}' lacks cannot be told from those that it has: "
                "an old filter with now() passed some rows in one run, and would have dropped them in another."
            )
            hint = (
                "Name a range without such rows with --start and --end, or rebuild with 'headrace run --full-refresh'."
            )
            raise RunError(Code.CANNOT_REPLAY, message, hint)
        return RowFilter(only=answers[0])

    def _verdict_sql(self, in_doubt: bool) -> str:
        """Return SQL for the intervals that accept a disputed row, and for whether any other row was delivered."""
        cursor = self._cursor
        by_ledger, by_runs, by_replays = ["''"], ["WHEN false THEN false"], []
        for number, old in self._intervals.items():
            filters, read = cursor.filters_of(old), [to_sql(cursor.rows(old.region))]
            if filters.native:
                dialect = cursor.input.dialect or ""
                native = _as_it_was(filters.native, dialect, old.native_clock, old.last_native_clock, in_doubt)
                read.append(self._probes.setdefault(native, f"{NOTE}probe{len(self._probes)}"))
            read += (_as_it_was(sql, "duckdb", old.clock, old.last_clock, in_doubt) for sql in filters.source)
            was_read = in_turn(read)
            was_kept = in_turn(
                _as_it_was(sql, "duckdb", old.clock, old.last_clock, in_doubt) for sql in filters.downstream
            )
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
    for filters in (today, *(cursor.filters_of(old) for old in _intervals_over(cursor).values())):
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


def _as_it_was(sql: str, dialect: str, clock: str | None, last_clock: str | None, in_doubt: bool) -> str:
    """Return a condition with its clock fixed. Where its answer depends on the run, it is `in_doubt`."""
    if not (clock and uses_clock(sql, dialect)):
        return sql
    if last_clock is None:
        return pinned(sql, dialect, datetime.fromisoformat(clock))
    if not is_monotonic(sql, dialect):
        return "1 = 1" if in_doubt else "1 = 0"
    # A month before the 30th at night is later than a month before the 31st at dawn.
    margin = timedelta(days=4 if re.search("mon|quarter|year", sql, re.IGNORECASE) else 0)
    ends = datetime.fromisoformat(clock) - margin, datetime.fromisoformat(last_clock) + margin
    return (" OR " if in_doubt else " AND ").join(f"({pinned(sql, dialect, end)})" for end in ends)
