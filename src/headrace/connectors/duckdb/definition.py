"""Makes a table again, for the changes that DuckDB refuses to a table with a primary key or an index."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace.connectors.database.target import SinkTable, scratch_name
from headrace.sql.quoting import quote_name, quote_names, quote_text


@contextmanager
def without_indexes(target: SinkTable[Any, Any], about: str, *, drops_key: bool = False) -> Iterator[None]:
    """Take the table's indexes off for the block, and with `drops_key` its primary key for good.

    `about` is a condition that finds the table in DuckDB's catalog. An index that is dropped stays in the way until the
    transaction ends, so the table goes too. It is empty during the block, and then gets its rows back.
    """
    indexes = target.query(f"SELECT sql, index_name, comment FROM duckdb_indexes() WHERE {about}")
    if not indexes and not drops_key:
        yield
        return
    ((definition, comment),) = target.query(f"SELECT sql, comment FROM duckdb_tables() WHERE {about}")
    columns = target.query(f"SELECT column_name, comment, is_generated FROM duckdb_columns() WHERE {about}")
    if drops_key:
        key = f"SELECT constraint_text FROM duckdb_constraints() WHERE {about} AND constraint_type = 'PRIMARY KEY'"
        start, found, end = definition.rpartition(f", {target.query(key)[0][0]}")
        # A key that was declared with its column is spelled there.
        definition = start + end if found else definition.replace(" PRIMARY KEY", "", 1)
    kept, names = target.beside(scratch_name()), quote_names(name for name, _, generated in columns if not generated)
    count = target.execute(f"CREATE TABLE {kept} AS SELECT {names} FROM {target.table}")
    target.execute(f"DROP TABLE {target.table}")
    target.execute(definition)
    _comment(target, f"TABLE {target.table}", comment)
    for name, comment, _ in columns:
        _comment(target, f"COLUMN {target.table}.{quote_name(name)}", comment)
    yield
    for sql, name, comment in indexes:
        target.execute(sql)
        _comment(target, f"INDEX {target.beside(name)}", comment)
    if count:
        target.execute(f"INSERT INTO {target.table} ({names}) FROM {kept}")
    target.execute(f"DROP TABLE {kept}")


def _comment(target: SinkTable[Any, Any], subject: str, comment: str | None) -> None:
    if comment is not None:
        target.execute(f"COMMENT ON {subject} IS {quote_text(comment)}")
