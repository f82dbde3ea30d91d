"""Compares a contender's table with what plain DuckDB gets from the generated Parquet files."""

import subprocess

import duckdb
from deltalake import DeltaTable

from benchmarks.data import Data, literal, psql
from benchmarks.task import RESULT, Place, Task


class Wrong(Exception):
    pass


class Oracle:
    def __init__(self, data: Data) -> None:
        self._data = data
        self._answers: dict[str, tuple] = {}

    def check(self, task: Task, scale: float, place: Place) -> int:
        """Returns the number of rows, or raises `Wrong`."""
        with duckdb.connect(config={"temp_directory": str(place.folder / "oracle")}) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            query = self._query(task, scale)
            types = _types(connection, f"({query})")
            if query not in self._answers:
                self._answers[query] = _digest(connection, f"({query})", types)
            try:
                written = _written(connection, task, place)
                rows, changed, fingerprint = _digest(connection, written, types)
            except duckdb.Error as error:
                raise Wrong(f"its table cannot be read: {str(error).splitlines()[0]}") from error
            expected_rows, _, expected_fingerprint = self._answers[query]
            if rows != expected_rows:
                raise Wrong(f"{rows:,} rows in place of {expected_rows:,}")
            if changed or fingerprint != expected_fingerprint:
                raise Wrong("values differ")
            if task.sorted_by and not _is_sorted(connection, written, task.sorted_by):
                raise Wrong("rows are out of order")
            return rows

    def _query(self, task: Task, scale: float) -> str:
        query = task.query(literal(self._data.file(task.table, scale)))
        if task.key and task.after:
            kept = f"FROM ({self._query(task.after, scale)}) ANTI JOIN ({query}) USING ({task.key})"
            return f"{kept} UNION ALL ({query})"
        return query


def _types(connection: duckdb.DuckDBPyConnection, relation: str) -> dict[str, str]:
    return {name: kind for name, kind, *_ in connection.execute(f"DESCRIBE FROM {relation}").fetchall()}


def _digest(connection: duckdb.DuckDBPyConnection, relation: str, types: dict[str, str]) -> tuple:
    """The count of rows, the count of those that the wanted types would change, and the sum of their hashes."""
    found = _types(connection, relation)
    if missing := [name for name in types if name not in found]:
        raise Wrong(f"no column {', '.join(missing)}")
    values = {name: f"TRY_CAST({name} AS {kind})" for name, kind in types.items()}
    changes = [
        f"TRY_CAST({values[name]} AS {found[name]}) IS DISTINCT FROM {name}"
        for name, kind in types.items()
        if found[name] != kind
    ]
    changed = f"count(*) FILTER ({' OR '.join(changes) or 'false'})"
    # Hashed twice, so that two rows which traded a value cannot cancel out in the sum.
    fingerprint = f"sum(hash(hash({', '.join(values.values())})))"
    return connection.execute(f"SELECT count(*), {changed}, {fingerprint} FROM {relation}").fetchall()[0]


def _is_sorted(connection: duckdb.DuckDBPyConnection, relation: str, column: str) -> bool:
    steps = f"SELECT {column} < lag({column}) OVER () AS falls FROM {relation}"
    return not connection.execute(f"SELECT bool_or(falls) FROM ({steps})").fetchall()[0][0]


def _written(connection: duckdb.DuckDBPyConnection, task: Task, place: Place) -> str:
    if task.sink == "postgres":
        return _exported(place)
    if task.sink == "delta":
        if not DeltaTable.is_deltatable(str(place.out / RESULT)):
            raise Wrong("no table was written")
        connection.register("written", DeltaTable(place.out / RESULT).to_pyarrow_table())
        return "written"
    files = sorted([*place.out.glob(f"{RESULT}.parquet"), *place.out.glob(f"{RESULT}/**/*.parquet")])
    if not files:
        raise Wrong("no file was written")
    return f"read_parquet([{', '.join(map(literal, files))}], union_by_name = true)"


def _exported(place: Place) -> str:
    columns = place.sink_database.execute(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
        "WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        [RESULT],
    )
    if not columns:
        raise Wrong("no table was written")
    file = place.folder / "exported.csv"
    subprocess.run(psql(place.sink_database, rf"\copy {RESULT} TO {literal(file)} (FORMAT csv)"), check=True)
    types = ", ".join(f"'{name}': '{'DECIMAL(38, 20)' if kind == 'numeric' else kind}'" for name, kind in columns)
    options = "auto_detect = false, header = false, allow_quoted_nulls = false"
    return f"read_csv({literal(file)}, {options}, columns = {{{types}}})"
