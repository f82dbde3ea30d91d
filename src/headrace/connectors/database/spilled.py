"""Staging in temporary files, for a database that gets its rows only in the commit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.dialect import C
from headrace.connectors.database.sink import DatabaseSink, plain_schema
from headrace.spill import SpillFile


@dataclass(frozen=True)
class SpilledRows:
    """Staged rows in temporary files."""

    schema: pa.Schema
    files: tuple[SpillFile, ...] = ()
    count: int = 0
    selected: list[str] | None = None
    """The columns of the files that count. None for all."""

    def select(self, names: Sequence[str]) -> "SpilledRows":
        return replace(self, schema=pa.schema(map(self.schema.field, names)), selected=list(names))

    def batches(self) -> Iterator[pa.RecordBatch]:
        for file in self.files:
            for batch in file.batches():
                yield batch.select(self.selected) if self.selected else batch


class SpillingSink(DatabaseSink[C, SpilledRows]):
    """A table of a SQL database whose rows wait on this machine until the commit."""

    def hold(self, batches: pa.RecordBatchReader, *, for_table: bool) -> SpilledRows:
        schema = plain_schema(batches.schema)
        file = self._files.enter_context(SpillFile(compression="lz4"))
        count = 0
        for batch in batches:
            file.append_batch(batch.cast(schema))
            count += batch.num_rows
        return SpilledRows(schema, (file,), count)

    def combine(self, parts: Sequence[SpilledRows]) -> SpilledRows:
        files = tuple(file for part in parts for file in part.files)
        return SpilledRows(parts[0].schema, files, sum(part.count for part in parts))

    def close(self) -> None:
        self._files.close()
