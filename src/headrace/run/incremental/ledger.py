"""The record of rows in the overlap, which lets an appending sink tell a late row from one that it has."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from headrace.contract import LEDGER_SCHEMA
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, RunError
from headrace.filters import Filter
from headrace.filters.duckdb_sql import to_sql
from headrace.run.rows import ROW
from headrace.run.spool import Choice, Spool
from headrace.sql.quoting import quote_name, quote_names, quote_text
from headrace.state.checkpoint import Track
from headrace.state.marks import kind_of


def canonical(field: pa.Field) -> str:
    """SQL for a value as text that stays the same when the column's type widens: 2, 2.0 and 2.00 are `2`."""
    text = f"CAST({quote_name(field.name)} AS VARCHAR)"
    kind = kind_of(field.type)
    if kind == "number" and not pa.types.is_integer(field.type):
        return rf"regexp_replace({text}, '\.0*$|(\.\d*[1-9])0*$', '\1')"
    if kind == "time" and not pa.types.is_date(field.type):
        return rf"regexp_replace({text}, '( 00:00:00)?(\+00)?$', '')"
    return text


def respelled(before: pa.Schema, now: pa.Schema) -> set[str]:
    """The columns whose values may have another canonical text in their new type, as 1.50 has as a number."""

    def spelling(kind: pa.DataType) -> object:
        return kind_of(kind) or kind

    earlier = {field.name: spelling(field.type) for field in before}
    return {field.name for field in now if field.name in earlier and earlier[field.name] != spelling(field.type)}


def fingerprint(fields: Sequence[pa.Field]) -> str:
    """SQL for the MD5 of a JSON array of the canonical values. Unlike `hash()`, no version of DuckDB changes it."""
    return f"md5({_array(fields)})"


def _array(fields: Sequence[pa.Field]) -> str:
    return f"CAST(to_json([{', '.join(map(canonical, fields))}]) AS VARCHAR)"


class Ledger:
    """An entry stands for one row, so identical twins have one each. Its status lists the passes that saw the row."""

    def __init__(self, engine: DuckDBEngine, marks: pa.Schema, entries: Iterator[pa.RecordBatch]) -> None:
        self._engine = engine
        self._marks = marks
        columns = engine.describe(f"FROM {engine.stream_in(marks, iter(()))}")
        typed = (f"TRY_CAST(marks ->> {i} AS {c.type}) AS {quote_name(c.name)}" for i, c in enumerate(columns))
        self._old = engine.store(
            "SELECT row_number() OVER () AS __entry, basis AS __basis, fingerprint AS __fingerprint, marks AS __marks, "
            f"status AS __status, {', '.join(typed)} FROM {engine.stream_in(LEDGER_SCHEMA, entries)}"
        )
        self._pairs = engine.store(f"SELECT 0::BIGINT AS {ROW}, 0::BIGINT AS __entry WHERE false")
        self._seen = ""
        self._basis = 0

    def bases(self, rows: Filter) -> list[int]:
        """Those of the entries for `rows`."""
        found = self._engine.execute(f"SELECT DISTINCT __basis FROM {self._old} WHERE {to_sql(rows)} ORDER BY 1 DESC")
        return [basis for (basis,) in found]

    def match(
        self, spool: Spool, rows: Filter, track: Track, basis: int, others: Sequence[int], retyped: Collection[str]
    ) -> None:
        """Pair `rows` with entries. Where a column is gone or `retyped`, only marks may be left to compare."""
        prints = {
            number: fingerprint([spool.schema.field(column) for column in track.bases[number]])
            for number in dict.fromkeys([basis, *others])
            if set(track.bases[number]) <= set(spool.schema.names)
        }
        outputs = "".join(f"{sql} AS __print{number}, " for number, sql in prints.items())
        self._basis = basis
        outputs += f"{_array(list(self._marks))} AS __marks, {quote_names(self._marks.names)}"
        self._seen = self._engine.store(f"FROM {spool.select(outputs, Choice(rows))}")
        for number in sorted(prints.keys() & others, key=lambda number: number != basis):
            self._pair(f"__print{number}", "__fingerprint", f"{self._old} WHERE __basis = {number}")
        for number in others:
            if changed := {name for name in track.bases[number] if name in retyped or name not in spool.schema.names}:
                left = self._engine.store(
                    f"FROM {self._old} ANTI JOIN {self._pairs} USING (__entry) WHERE __basis = {number}"
                )
                self._pair("__marks", "__marks", left)
                doubtful = f"SELECT __marks FROM {self._unpaired} SEMI JOIN {left} USING (__marks) LIMIT 1"
                for (marks,) in self._engine.execute(doubtful):
                    raise _cannot_tell(track, changed, marks)

    def _pair(self, ours: str, theirs: str, entries: str) -> None:
        self._engine.execute(
            f"INSERT INTO {self._pairs} SELECT {ROW}, __entry FROM ({_copies(ROW, ours, self._unpaired)}) "
            f"JOIN ({_copies('__entry', theirs, entries)}) USING (key, copy)"
        )

    @property
    def _unpaired(self) -> str:
        return f"{self._seen} ANTI JOIN {self._pairs} USING ({ROW})"

    @property
    def known(self) -> str:
        """SQL for the number and the status of each paired row."""
        return f"SELECT {ROW}, __status FROM {self._pairs} JOIN {self._old} USING (__entry)"

    @property
    def has_news(self) -> bool:
        """Whether some row has no entry yet, or one on an old basis."""
        current = f"{self._pairs} JOIN {self._old} USING (__entry) WHERE __basis = {self._basis}"
        return bool(
            self._engine.execute(f"SELECT 1 FROM {self._seen} ANTI JOIN (FROM {current}) USING ({ROW}) LIMIT 1")
        )

    def updated(self, track: Track, kept: Filter, passing: int, is_replay: bool) -> Iterator[pa.RecordBatch]:
        """The entries to store: those for `kept`. A run passes over the rows that it knows; a replay sees them anew."""
        number, names = quote_text(str(passing)), quote_names(self._marks.names)
        seen_again = (
            f"CASE WHEN {number} IN string_split(__status, ',') THEN __status ELSE __status || ',' || {number} END"
        )
        read = (
            f"SELECT {self._basis}, __print{self._basis}, __marks, "
            f"coalesce({seen_again if is_replay else '__status'}, {number}), {names} "
            f"FROM {self._seen} LEFT JOIN ({self.known}) USING ({ROW})"
        )
        unread = (
            f"SELECT __basis, __fingerprint, __marks, __status, {names} "
            f"FROM {self._old} ANTI JOIN {self._pairs} USING (__entry)"
        )
        for batch in self._engine.stream_out(
            f"SELECT {quote_text(track.id)} AS source, __basis AS basis, __fingerprint AS fingerprint, "
            f"__marks AS marks, __status AS status FROM ({unread} UNION ALL {read}) WHERE {to_sql(kept)}"
        ):
            yield batch.cast(LEDGER_SCHEMA)


def _copies(number: str, key: str, rows: str) -> str:
    return (
        f"SELECT {number}, {key} AS key, row_number() OVER (PARTITION BY {key} ORDER BY {number}) AS copy FROM {rows}"
    )


def _cannot_tell(track: Track, changed: set[str], marks: str) -> RunError:
    return RunError(
        Code.AMBIGUOUS,
        f"A row at the watermark {marks} is new for '{track.sink}', but which one cannot be told: the rows that it has "
        f"were recorded with the column '{min(changed)}', which is gone or has another type.",
        f"Go on after the mark with 'headrace state set {track.sink} VALUE', or rebuild with --full-refresh.",
    )
