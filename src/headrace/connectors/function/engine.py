"""What a function gets as `engine`: the methods by which DataCoolie's Polars engine reads."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partialmethod
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.connectors.function.files import SUFFIXES, located, read_files
from headrace.connectors.function.tables import Lakehouses, StoredTable, ends_with, tables_of
from headrace.connectors.records.frames import stream_of
from headrace.connectors.records.pieces import UntypedRows
from headrace.contract import TableRef
from headrace.engines.duckdb.database import connect
from headrace.errors import Code, RunError, suggest
from headrace.sql.quoting import fold, split_name
from headrace.sql.syntax import Syntax
from headrace.sql.table_refs import with_tables_renamed

Names: TypeAlias = str | Sequence[str] | None
Options: TypeAlias = Mapping[str, Any] | None


class Engine:
    """Makes, reads and queries frames for one call of a function. A frame is lazy Polars, or Arrow without Polars."""

    def __init__(self, lakehouses: Lakehouses, root: Path, iceberg_catalog: str | None) -> None:
        self._lakehouses = lakehouses
        self._root = root
        self._iceberg_catalog = iceberg_catalog
        self._frames: dict[str, Any] = {}
        self._tables: dict[tuple[str, ...], StoredTable] = {}

    def __getattr__(self, name: str) -> Any:
        methods = ", ".join(found for found in dir(Engine) if not found.startswith("_"))
        raise AttributeError(f"Headrace's engine has no '{name}'. It has {methods}.")

    def create_dataframe(self, records: Iterable[Mapping[str, Any]]) -> Any:
        rows = UntypedRows()
        rows.add([dict(record) for record in records])
        return _frame(rows.reader().read_all())

    def execute_sql(self, sql: str, parameters: Any = None) -> Any:
        """Run one SELECT on DuckDB. It may name a table by any end of its name that fits no other."""
        with connect() as connection:
            names: list[str] = []

            def registered(parts: Sequence[str]) -> str:
                names.append(f"__table_{len(names)}")
                connection.register(names[-1], self._table(parts))
                return names[-1]

            query = with_tables_renamed(Syntax(sql), registered).sql
            return _frame(connection.sql(query, params=parameters).to_arrow_table())

    def register_table(self, name: str, data: Any) -> None:
        self._frames[fold(name)] = data

    def registered_tables(self) -> list[str]:
        return sorted(map(".".join, self._tables))

    def register_delta_tables(self, base_path: str, *, logical_prefix: Names = None, **choice: Any) -> list[str]:
        tables = tables_of(self._lakehouses.delta(located(base_path, self._root)))
        return self._register(tables, _parts(logical_prefix), **choice)

    def register_iceberg_tables(
        self, namespace: Names = None, *, logical_prefix: Names = None, **choice: Any
    ) -> list[str]:
        prefix, catalog = self._lakehouses.iceberg(self._iceberg_catalog)
        above = _parts(namespace)
        tables = {
            name[len(above) :]: table for name, table in tables_of(catalog).items() if name[: len(above)] == above
        }
        return self._register(tables, (*prefix, *above) if logical_prefix is None else _parts(logical_prefix), **choice)

    def read_path(self, path: str | list[str], fmt: str, options: Options = None) -> Any:
        paths = [located(each, self._root) for each in (path if isinstance(path, list) else [path])]
        if fmt.lower() in SUFFIXES:
            return read_files(fmt.lower(), paths, options or {})
        if fmt.lower() != "delta" or len(paths) != 1 or options:
            raise ValueError(f"the engine reads by path {', '.join(SUFFIXES)}, and one Delta table with no options")
        return _frame(StoredTable(self._lakehouses.delta(paths[0]).source(TableRef())).reader().read_all())

    def read_table(self, table_name: str, fmt: str = "delta", options: Options = None) -> Any:
        if options:
            raise ValueError("the engine reads a table with no options")
        parts = split_name(table_name)
        if fmt.lower() != "iceberg":
            return _frame(pa.table(self._table(parts)))
        prefix, catalog = self._lakehouses.iceberg(self._iceberg_catalog)
        found = [table for name, table in tables_of(catalog).items() if ends_with((*prefix, *name), parts)]
        return _frame(self._only(found, parts).reader().read_all())

    def read(self, fmt: str, *, table_name: str = "", path: str | list[str] = "", options: Options = None) -> Any:
        is_named = not path or (table_name and fmt.lower() == "iceberg")
        return self.read_table(table_name, fmt, options) if is_named else self.read_path(path, fmt, options)

    def _read_as(self, fmt: str, path: str | list[str], options: Options = None) -> Any:
        return self.read_path(path, fmt, options)

    read_avro = partialmethod(_read_as, "avro")
    read_csv = partialmethod(_read_as, "csv")
    read_delta = partialmethod(_read_as, "delta")
    read_excel = partialmethod(_read_as, "excel")
    read_json = partialmethod(_read_as, "json")
    read_jsonl = partialmethod(_read_as, "jsonl")
    read_parquet = partialmethod(_read_as, "parquet")

    def filter_rows(self, df: Any, condition: str) -> Any:
        with connect() as connection:
            return _frame(connection.from_arrow(_arrow(df)).filter(condition).to_arrow_table())

    def count_rows(self, df: Any) -> int:
        return len(_arrow(df))

    def is_empty(self, df: Any) -> bool:
        return not self.count_rows(df)

    def get_columns(self, df: Any) -> list[str]:
        return list(_arrow(df).column_names)

    def _register(
        self,
        tables: Mapping[tuple[str, ...], StoredTable],
        prefix: tuple[str, ...],
        *,
        recursive: bool = False,
        max_depth: int | None = None,
        include: Names = None,
        exclude: Names = None,
        max_tables: int | None = None,
        preload: bool = False,
    ) -> list[str]:
        """Register the chosen tables, and return their names. None is read before a query names it."""
        depth = max_depth if recursive else 1
        chosen = {(*prefix, *name): table for name, table in tables.items() if depth is None or len(name) <= depth}
        names = [name for name in chosen if (not include or _fits(name, include)) and not _fits(name, exclude)]
        if max_tables is not None and len(names) > max_tables:
            raise ValueError(f"there are {len(names)} tables, and max_tables is {max_tables}")
        self._tables |= {name: chosen[name] for name in names}
        return sorted(map(".".join, names))

    def _table(self, parts: Sequence[str]) -> object:
        if (frame := self._frames.get(fold(".".join(parts)))) is not None:
            return _arrow(frame)
        found = [table for name, table in self._tables.items() if ends_with(name, parts)]
        return self._only(found or self._lakehouses.named(parts), parts)

    def _only(self, found: Sequence[StoredTable], parts: Sequence[str]) -> StoredTable:
        name = ".".join(parts)
        if len(found) > 1:
            message = f"A function reads '{name}', which may be any of {len(found)} tables."
            raise RunError(Code.AMBIGUOUS, message, "Write more of its name.")
        if not found:
            known = [*self._frames, *(each[-1] for each in self._tables)]
            hint = suggest(name, known) if known else "Register it first, or write its catalog or database before it."
            raise RunError(Code.NO_TABLE, f"A function reads '{name}', and its engine has no such table.", hint)
        return found[0]


def _frame(table: pa.Table) -> Any:
    if find_spec("polars") is None:
        return table
    import polars as pl

    return pl.DataFrame(table).lazy()


def _arrow(frame: Any) -> pa.Table:
    if (stream := stream_of(frame)) is None:
        raise TypeError(f"the engine got a {type(frame).__name__} where a frame should be")
    return stream.read_all()


def _parts(name: Names) -> tuple[str, ...]:
    return tuple(split_name(name) if name and isinstance(name, str) else name or ())


def _fits(name: Sequence[str], patterns: Names) -> bool:
    """Whether a pattern, such as `sales.order*`, matches the end of a name."""
    for pattern in [patterns] if isinstance(patterns, str) else patterns or ():
        last = name if "**" in pattern else name[-pattern.count(".") - 1 :]
        if fnmatchcase(fold(".".join(last)), fold(pattern).replace("**.", "*")):
            return True
    return False
