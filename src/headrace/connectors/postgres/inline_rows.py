"""Holds rows on this machine, for a role without TEMPORARY. They reach the server inside statements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from headrace.batches import in_groups
from headrace.connectors.database.names import SourceQuery
from headrace.connectors.database.target import scratch_name
from headrace.connectors.postgres import catalog
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.encode import column_literals
from headrace.connectors.postgres.staging import StagingColumn, StagingTable, checked_name, fitted
from headrace.connectors.postgres.types import column_of
from headrace.spill import SpillFile
from headrace.sql.quoting import quote_name, quote_names, quote_text

_BYTES_AT_ONCE = 8 * 1024 * 1024


@dataclass(frozen=True)
class InlineRows(StagingTable):
    """Rows that a statement reads piece by piece, as a common table expression."""

    files: tuple[SpillFile, ...] = ()
    """Each block is a SELECT that returns some of the rows."""

    def statements(self, sql: str) -> Iterator[bytes]:
        for file in self.files:
            for number in range(len(file)):
                yield b"WITH %b AS (%b) %b" % (self.sql.encode(), file.read(number), sql.encode())


def spill(
    connection: PostgresConnection, file: SpillFile, slots: Sequence[StagingColumn], batches: pa.RecordBatchReader
) -> InlineRows:
    """Write the rows to `file`, as SQL."""
    names = [checked_name(slot.field.name) for slot in slots]
    typed = ", ".join(f"{quote_name(slot.field.name)}::{slot.declared}" for slot in slots)

    def select(literals: Sequence[str]) -> str:
        arrays = ", ".join(f"{quote_text(literal)}::text[]" for literal in literals)
        return f"SELECT {typed} FROM unnest({arrays}) AS piece({quote_names(names)})"

    count = 0
    for group in map(pa.concat_batches, in_groups(fitted(batches, slots), _BYTES_AT_ONCE)):
        file.append(select(column_literals(group)).encode())
        count += group.num_rows
    attributes = catalog.query_attributes(connection, SourceQuery(select(["{}"] * len(slots))))
    return InlineRows(scratch_name(), tuple(map(column_of, attributes)), count, files=(file,))
