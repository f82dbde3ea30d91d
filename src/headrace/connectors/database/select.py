"""A request as one SELECT."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.dialect import C, Sql, SqlDialect, sql_of
from headrace.contract import ScanRequest
from headrace.filters import TRUE, And
from headrace.sql.native import embeddable_filter

Batches = Generator[pa.RecordBatch, None, None]


@dataclass(frozen=True)
class Statement:
    """A query, and what each column of its result is read as."""

    sql: str
    columns: tuple[SqlColumn, ...]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([column.field for column in self.columns])

    def batch(self, columns: Iterable[Any], to_array: Callable[[Any, Any], pa.Array]) -> pa.RecordBatch:
        """Make a batch of the result. `to_array` takes a column and the driver's values for it."""
        return pa.RecordBatch.from_arrays(list(map(to_array, self.columns, columns)), schema=self.schema)


class Select(Generic[C]):
    """Builds a request's SQL.

    `relation` follows FROM, `language` is sqlglot's dialect for native filters, and `further` are more conditions.
    """

    def __init__(
        self, request: ScanRequest, relation: str, dialect: SqlDialect[C], language: str, *further: str
    ) -> None:
        self._request = request
        self._dialect = dialect
        self._language = language
        self._columns = [dialect.columns[name] for name in request.columns]
        self.filters = [dialect.condition(part) for part in request.filters]
        window = [dialect.condition(request.window.filter)] if request.window else []
        native = [] if request.native_filter is None else [Sql(embeddable_filter(request.native_filter, language))]
        parts = [
            *(found.tree for found in window),
            *native,
            *(found.tree for found in self.filters),
            *map(Sql, further),
        ]
        enclosed = tuple(Sql(f"({sql_of(part)})") for part in parts if part != TRUE)
        self.passing = f"FROM {relation} WHERE {sql_of(And(enclosed))}" if enclosed else f"FROM {relation}"
        """The FROM and WHERE clauses."""
        self.is_exact = all(found.doubt is None for found in window + self.filters)
        """Whether just the rows pass that the window and the filters keep."""
        comparable = bool(self._columns) and all(column.equated and column.sortable for column in self._columns)
        self._distinct = request.distinct and comparable and not request.probes
        keys = self._sort_keys()
        limited = self.is_exact and self._distinct == request.distinct and keys is not None
        self.limit = request.limit if limited else None
        order = f" ORDER BY {', '.join(keys)}" if keys else ""
        self._ending = "" if self.limit is None else f"{order} LIMIT {min(self.limit, 2**62 - 1)}"

    def statement(self) -> Statement:
        """Return the statement that reads the rows. For a request without columns, it counts them."""
        if self._columns or self._request.probes:
            probes = [SqlColumn(field=pa.field(name, pa.bool_())) for name, _ in self._request.probes]
            return Statement(self.rows(), (*self._columns, *probes))
        rows = self.passing if self.limit is None else f"FROM ({self.rows()}) AS counted"
        return Statement(f"SELECT count(*) {rows}", ())

    def rows(self) -> str:
        outputs = [column.sql(self._output(column)) for column in self._columns]
        outputs += [f"({embeddable_filter(test, self._language)}) IS TRUE" for _, test in self._request.probes]
        return f"SELECT {'DISTINCT ' if self._distinct else ''}{', '.join(outputs) or '1'} {self.passing}{self._ending}"

    def greatest(self) -> Statement | None:
        """Return a statement for each column's maximum, or None if its rows or order might not be DuckDB's."""
        request = self._request
        values = [c.sql(c.ordered) for c in self._columns if c.ordered and c.type != pa.bool_()]
        if not self.is_exact or request.limit != self.limit or not values or len(values) < len(self._columns):
            return None
        rows = self.passing
        if self.limit is not None:
            # ORDER BY would take an output for the table's column of the same name.
            aliases = [f"_headrace_value_{number}" for number in range(len(values))]
            outputs = ", ".join(f"{value} AS {alias}" for value, alias in zip(values, aliases, strict=True))
            rows = f"FROM (SELECT {outputs} {rows}{self._ending}) AS oldest"
            values = aliases
        return Statement(f"SELECT {', '.join(f'max({value})' for value in values)} {rows}", tuple(self._columns))

    def _sort_keys(self) -> list[str] | None:
        keys = []
        for key in self._request.order:
            column = self._dialect.columns[key.column]
            is_hidden = self._distinct and key.column not in self._request.columns
            if column.ordered is None or not column.sortable or is_hidden:
                return None
            keys.append(self._dialect.sort_key(column.sql(column.ordered), key, column))
        return keys

    def _output(self, column: C) -> str:
        """Return a column's output template. DISTINCT compares the outputs, and lets ORDER BY name nothing else."""
        if not self._distinct:
            return column.fetched
        sorted_by = any(key.column == column.name for key in self._request.order)
        return (sorted_by and column.ordered) or column.equated or column.fetched
