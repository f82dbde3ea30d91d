"""Spells a read of local Parquet files as a DuckDB query, where that gives just what Headrace's own reader does."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import pyarrow as pa

from headrace.connectors.datafiles.contents import Piece
from headrace.connectors.datafiles.parquet import ParquetContents
from headrace.connectors.datafiles.parquet_engine import is_read_alike
from headrace.connectors.filesystem.table import TableFile
from headrace.filters import Filter, In
from headrace.filters.duckdb_sql import literals, to_sql
from headrace.sql.logic import leaves
from headrace.sql.quoting import quote_name, quote_names, quote_text

_CONSTANT_TYPES = {pa.int64(): "BIGINT", pa.date32(): "DATE", pa.string(): "VARCHAR"}
_MOST_CONSTANTS = 1_000
"""A longer filter takes DuckDB longer to parse than Arrow to apply."""
_MOST_PARTS = 100
"""Of the union. A file of which some row groups are skipped is a part of its own."""
_FEW_RANGES = 4
_ROWS_A_RANGE = 400
"""DuckDB tests each row group of a file against each of its ranges. One test takes as long as reading so many rows."""


def parquet_sql(
    kept: Sequence[tuple[TableFile, Sequence[Piece]]], schema: pa.Schema, returned: Sequence[str], tree: Filter
) -> str | None:
    """Return the query for the `returned` columns of the rows that pass `tree`. `schema` has the columns of both."""
    if not returned or sum(len(leaf.values) if isinstance(leaf, In) else 1 for leaf in leaves(tree)) > _MOST_CONSTANTS:
        return None
    files: list[tuple[str, Mapping[str, pa.Scalar], str]] = []
    for member, pieces in kept:
        contents, (own, constants) = member.contents, member.divide(schema)
        if not isinstance(contents, ParquetContents) or not is_read_alike(contents, own):
            return None
        if {*own.names, *constants} != {*schema.names} or not all(map(_has_literal, constants.values())):
            return None
        ranges = _row_ranges(contents, pieces)
        if len(ranges) > max(_FEW_RANGES, max(piece.rows for piece in pieces) // _ROWS_A_RANGE):
            return None
        files.append((contents.file.path, constants, " OR ".join(ranges)))
    groups = groupby(files, lambda file: (file[1].keys(), file[2], file[2] and file[0]))
    parts = [_select(list(group), schema) for _, group in groups]
    if not 0 < len(parts) <= _MOST_PARTS:
        return None
    return _fenced(f"SELECT {quote_names(returned)} FROM ({_fenced(' UNION ALL '.join(parts))}) WHERE {to_sql(tree)}")


def _fenced(sql: str) -> str:
    """Keep DuckDB from moving a filter into a query. A sample of everything does that, and costs nothing.

    So no statistics are trusted but those that chose the row groups, and later SQL sees no row that the filter drops.
    """
    return f"SELECT * FROM ({sql}) USING SAMPLE 100 PERCENT (system)"


def _select(files: Sequence[tuple[str, Mapping[str, pa.Scalar], str]], schema: pa.Schema) -> str:
    """Return the query for files that lack the same columns: one file with its ranges of rows, or whole ones."""
    outputs, (_, constants, ranges) = [], files[0]
    for field in schema:
        value = quote_name(field.name)
        if field.name in constants:
            cells = (_literal(own[field.name]) for _, own, _ in files)
            by_file = f"CAST([{', '.join(cells)}] AS {_CONSTANT_TYPES[field.type]}[])"
            value = f"({by_file})[CAST(file_index AS BIGINT) + 1] AS {value}"
        outputs.append(value)
    paths = ", ".join(quote_text(path) for path, _, _ in files)
    table = f"read_parquet([{paths}], hive_partitioning = false)"
    return f"SELECT {', '.join(outputs)} FROM {table} WHERE {ranges or 'true'}"


def _literal(value: pa.Scalar) -> str:
    return literals(pa.repeat(value, 1))[0] if value.is_valid else "NULL"


def _has_literal(value: pa.Scalar) -> bool:
    return value.type in _CONSTANT_TYPES and "\0" not in _literal(value)


def _row_ranges(contents: ParquetContents, pieces: Sequence[Piece]) -> list[str]:
    """Return a condition for each run of these row groups, by which DuckDB reads only them; none if they are all."""
    if sum(piece.rows for piece in pieces) == contents.rows:
        return []
    footer, wanted = contents.footer, {piece.index for piece in pieces}
    ranges, start = [], 0
    for is_wanted, run in groupby(range(footer.num_row_groups), wanted.__contains__):
        end = start + sum(footer.row_group(index).num_rows for index in run)
        if is_wanted:
            ranges.append(f"(file_row_number >= {start} AND file_row_number < {end})")
        start = end
    return ranges
