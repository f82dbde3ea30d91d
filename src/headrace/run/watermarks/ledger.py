"""The record of rows in the overlap, which lets an appending sink tell a late row from one that it has."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import LEDGER_SCHEMA
from headrace.contract.fields import lineage, variant_of
from headrace.contract.folders import FILE_PATH, ListedFile
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, RunError
from headrace.filters import Filter
from headrace.filters.duckdb_sql import to_sql
from headrace.run.fingerprints import canonical_array, fingerprint
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.stream import ROW
from headrace.sql.quoting import quote_name, quote_names, quote_text
from headrace.sql.type_names import type_name
from headrace.state.arrow import kind_of
from headrace.state.checkpoint import StreamState

_BLANK = b"headrace.blank"


@dataclass(frozen=True)
class SchemaChange:
    """The schema of an input at its last run and now."""

    before: pa.Schema
    now: pa.Schema
    is_in_place: bool
    """Whether a change of a column rewrites the rows that are there."""

    @property
    def respelled(self) -> set[str]:
        """The columns whose values may have another text now: 1.50 as a number, JSON as jsonb, NULL in a new column."""
        return {name for name in self._kept if self._traits(self.before, name) != self._traits(self.now, name)}

    @property
    def restorable(self) -> dict[str, pa.Field]:
        """The earlier fields of the columns that have another type, where a cast restores their values."""
        fields = (self.before.field(name) for name in self._kept)
        return {f.name: f for f in fields if _casts_back(f.type, self.now.field(f.name).type)}

    def last_of(self, basis: Sequence[str]) -> str | None:
        """Return the column of `basis` that could be dropped and added again with no trace in the schema."""
        return next((name for name in reversed(self.now.names) if name in basis), None) if self.is_in_place else None

    @property
    def was_blank(self) -> bool:
        """Whether that column was NULL in every recorded row."""
        return _BLANK in (self.before.metadata or {})

    def to_store(self, *, is_blank: bool) -> pa.Schema:
        return self.now.with_metadata({_BLANK: b"true"}) if is_blank else self.now

    @property
    def _kept(self) -> set[str]:
        return set(self.before.names) & set(self.now.names)

    def _traits(self, schema: pa.Schema, name: str) -> object:
        field = schema.field(name)
        return lineage(schema, name) if self.is_in_place else (kind_of(field.type) or field.type, variant_of(field))


class Ledger:
    """The fingerprints of the rows in the overlap. Each row has an entry, with the intervals that saw it."""

    def __init__(self, engine: DuckDBEngine, marks: pa.Schema, entries: Iterator[pa.RecordBatch]) -> None:
        self._engine = engine
        self._marks = marks
        columns = engine.describe(f"FROM {engine.stream_in(marks, iter(()))}")
        typed = (f"TRY_CAST(marks ->> {i} AS {c.type}) AS {quote_name(c.name)}" for i, c in enumerate(columns))
        self._old = engine.store(
            "SELECT row_number() OVER () AS __hr_entry, basis AS __hr_basis, "
            "split_part(fingerprint, ' ', 1) AS __hr_fingerprint, "
            "nullif(split_part(fingerprint, ' ', 2), '') AS __hr_file, "
            f"marks AS __hr_marks, status AS __hr_status, {', '.join(typed)} "
            f"FROM {engine.stream_in(LEDGER_SCHEMA, entries)}"
        )
        self._pairs = engine.store(f"SELECT 0::BIGINT AS {ROW}, 0::BIGINT AS __hr_entry WHERE false")
        self._seen = ""
        self._basis = 0
        self._files: str | None = None
        self._unopened: str | None = None

    def attribute(self, files: Sequence[ListedFile]) -> None:
        """Have each new entry name its row's file. Those of a skipped file stay, and stand for no row of another."""
        ids, paths = ([getattr(file, name) for file in files] for name in ("id", "path"))
        schema = pa.schema([("__hr_file", pa.string()), ("__hr_path", pa.string()), ("is_skipped", pa.bool_())])
        with self._engine.lending(pa.record_batch([ids, paths, [file.is_skipped for file in files]], schema)) as table:
            self._files = self._engine.store(f"FROM {table}")
        skipped = f"{self._old} WHERE __hr_file IN (SELECT __hr_file FROM {self._files} WHERE is_skipped)"
        self._unopened = self._engine.store(f"FROM {skipped}")
        self._engine.execute(f"DELETE FROM {skipped}")

    def bases(self, rows: Filter) -> list[int]:
        """Return the numbers of the column lists that the entries for `rows` were made from."""
        found = self._engine.execute(
            f"SELECT DISTINCT __hr_basis FROM {self._old} WHERE {to_sql(rows)} ORDER BY 1 DESC"
        )
        return [basis for (basis,) in found]

    def match(
        self,
        numbered: NumberedRows,
        rows: Filter,
        state: StreamState,
        basis: int,
        others: Sequence[int],
        change: SchemaChange,
    ) -> None:
        """Pair `rows` with entries. Where a column is gone or has changed, only marks may be left to compare."""
        prints = {
            f"__hr_print{number}": (
                number,
                fingerprint([numbered.schema.field(column) for column in state.bases[number]]),
            )
            for number in dict.fromkeys([basis, *others])
            if set(state.bases[number]) <= set(numbered.schema.names)
        }
        prints |= {
            f"__hr_earlier{number}": (number, self._as_before(numbered.schema, state.bases[number], change.restorable))
            for number, _ in prints.values()
            if change.restorable.keys() & state.bases[number]
        }
        last = change.last_of([name for name in state.bases[basis] if name not in self._marks.names])
        outputs = "".join(f"{sql} AS {name}, " for name, (_, sql) in prints.items())
        outputs += f"{f'{quote_name(last)} IS NULL' if last else 'false'} AS __hr_blank, "
        outputs += f"{canonical_array(list(self._marks))} AS __hr_marks, {quote_names(self._marks.names)}"
        self._basis = basis
        if self._files:
            read = numbered.select(f"{outputs}, {FILE_PATH} AS __hr_path", RowFilter(rows))
            seen = f"SELECT * EXCLUDE (__hr_path, is_skipped) FROM {read} LEFT JOIN {self._files} USING (__hr_path)"
        else:
            seen = f"SELECT *, NULL::VARCHAR AS __hr_file FROM {numbered.select(outputs, RowFilter(rows))}"
        self._seen = self._engine.store(seen)
        for name, (number, _) in prints.items():
            if number in others:
                self._pair(name, "__hr_fingerprint", self._left(number))
        respelled = change.respelled
        if last and others and not change.was_blank and self._went_blank():
            respelled.add(last)
        for number in others:
            gone = {name for name in state.bases[number] if name not in numbered.schema.names}
            if changed := gone or respelled.intersection(state.bases[number]):
                left = self._engine.store(f"FROM {self._left(number)}")
                self._pair("__hr_marks", "__hr_marks", left)
                doubtful = f"SELECT __hr_marks FROM {self._unpaired} SEMI JOIN {left} USING (__hr_marks) LIMIT 1"
                if found := self._engine.execute(doubtful):
                    raise _cannot_tell(state, changed, found[0][0])

    def is_blank(self, rows: Filter) -> bool:
        """Whether the last column is NULL in each of `rows`."""
        return bool(self._engine.execute(f"SELECT bool_and(__hr_blank) FROM {self._seen} WHERE {to_sql(rows)}")[0][0])

    def _went_blank(self) -> bool:
        """Whether the last column was made anew: no known row has a value, and a NULL stands for each changed one."""
        left = f"{self._old} ANTI JOIN {self._pairs} USING (__hr_entry)"
        [(is_so,)] = self._engine.execute(
            f"SELECT bool_and(blanks >= entries) AND NOT EXISTS "
            f"(FROM {self._seen} SEMI JOIN {self._pairs} USING ({ROW}) WHERE NOT __hr_blank) "
            f"FROM (SELECT __hr_marks, count(*) AS entries FROM {left} GROUP BY 1) "
            f"JOIN (SELECT __hr_marks, count_if(__hr_blank) AS blanks FROM {self._unpaired} GROUP BY 1) "
            "USING (__hr_marks)"
        )
        return bool(is_so)

    def _as_before(self, schema: pa.Schema, basis: Sequence[str], earlier: Mapping[str, pa.Field]) -> str:
        """Return SQL for a row's fingerprint, with some columns cast back to their earlier types."""
        columns = self._engine.describe(f"FROM {self._engine.stream_in(pa.schema(earlier.values()), iter(()))}")
        casts = {column.name: f"TRY_CAST({quote_name(column.name)} AS {column.type})" for column in columns}
        return fingerprint([earlier.get(name) or schema.field(name) for name in basis], casts)

    def _left(self, basis: int) -> str:
        """Return SQL for the entries on `basis` that have no row yet."""
        return f"{self._old} ANTI JOIN {self._pairs} USING (__hr_entry) WHERE __hr_basis = {basis}"

    def _pair(self, ours: str, theirs: str, entries: str) -> None:
        self._engine.execute(
            f"INSERT INTO {self._pairs} SELECT {ROW}, __hr_entry FROM ({_copies(ROW, ours, self._unpaired)}) "
            f"JOIN ({_copies('__hr_entry', theirs, entries)}) USING (key, copy)"
        )

    @property
    def _unpaired(self) -> str:
        return f"{self._seen} ANTI JOIN {self._pairs} USING ({ROW})"

    @property
    def known(self) -> str:
        """SQL for the number and the status of each paired row."""
        return f"SELECT {ROW}, __hr_status FROM {self._pairs} JOIN {self._old} USING (__hr_entry)"

    @property
    def has_news(self) -> bool:
        """Whether some row has no entry yet, or one on an old basis."""
        current = f"{self._pairs} JOIN {self._old} USING (__hr_entry) WHERE __hr_basis = {self._basis}"
        return bool(
            self._engine.execute(f"SELECT 1 FROM {self._seen} ANTI JOIN (FROM {current}) USING ({ROW}) LIMIT 1")
        )

    def updated(self, state: StreamState, kept: Filter, interval: int) -> Iterator[pa.RecordBatch]:
        """Yield the entries to store: those for `kept`. Only a replay adds its interval to a row that is known."""
        number, names, status = quote_text(str(interval)), quote_names(self._marks.names), "__hr_status"
        if state.passes[interval].is_replay:
            status = f"if({number} IN string_split({status}, ','), {status}, {status} || ',' || {number})"
        read = (
            f"SELECT {self._basis}, __hr_print{self._basis}, __hr_file, __hr_marks, coalesce({status}, {number}), "
            f"{names} FROM {self._seen} LEFT JOIN ({self.known}) USING ({ROW})"
        )
        stored = f"SELECT __hr_basis, __hr_fingerprint, __hr_file, __hr_marks, __hr_status, {names}"
        unread = f"{stored} FROM {self._old} ANTI JOIN {self._pairs} USING (__hr_entry)"
        if self._unopened:
            unread += f" UNION ALL {stored} FROM {self._unopened}"
        for batch in self._engine.stream_out(
            f"SELECT {quote_text(state.id)} AS source, __hr_basis AS basis, "
            "concat_ws(' ', __hr_fingerprint, __hr_file) AS fingerprint, "
            f"__hr_marks AS marks, __hr_status AS status FROM ({unread} UNION ALL {read}) WHERE {to_sql(kept)}"
        ):
            yield batch.cast(LEDGER_SCHEMA)


def _casts_back(before: pa.DataType, now: pa.DataType) -> bool:
    """Whether a column was a number, or had text where it has maps, as earlier releases read JSON's `{}`."""
    if before == now:
        return False
    return kind_of(before) == "number" or (
        pa.types.is_nested(before) and type_name(now).replace("MAP(VARCHAR, VARCHAR)", "VARCHAR") == type_name(before)
    )


def _copies(number: str, key: str, rows: str) -> str:
    return (
        f"SELECT {number}, {key} AS key, row_number() OVER (PARTITION BY {key} ORDER BY {number}) AS copy FROM {rows}"
    )


def _cannot_tell(state: StreamState, changed: set[str], marks: str) -> RunError:
    return RunError(
        Code.AMBIGUOUS,
        f"A row at the watermark {marks} is new for '{state.sink}', but which one cannot be told: the rows that it has "
        f"were recorded with the column '{min(changed)}', which is gone or has changed.",
        f"Go on after the mark with 'headrace state set {state.sink} VALUE', or rebuild with --full-refresh.",
    )
