"""A snapshot whose server sums up ranges of keys."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from headrace.connectors.database.dialect import C
from headrace.connectors.database.ranges import SUMS, KeyPart, key_names, read_sums
from headrace.connectors.database.select import Statement
from headrace.connectors.database.source import DatabaseSnapshot
from headrace.contract import Checksum, ScanPlan, ScanRequest


class SummingSnapshot(DatabaseSnapshot[C]):
    """A snapshot with `Checksums`. They cover all rows that pass the filters, whatever the limit or DISTINCT."""

    random: str
    """SQL for a random number from 0 to 1."""
    longest_statement: int
    """In bytes."""

    @abstractmethod
    def row_hash(self, columns: Sequence[C]) -> str:
        """Return SQL for a 64-bit hash of the values that are read from the columns."""

    @abstractmethod
    def sums(self, rows: str, key: Sequence[KeyPart]) -> str:
        """Return a query with the columns `SUMS`. The query `rows` has the `key_names`, and the row's hash as `h`."""

    def sampling(self, request: ScanRequest, share: float) -> Statement:
        """Return the statement for `sample`."""
        return self.source.select(request, f"{self.random} < {share:.15f}").statement()

    def sample(self, plan: ScanPlan, share: float) -> Iterator[pa.RecordBatch]:
        self.raise_if_cancelled()
        with closing(self.fetch(self.sampling(plan.request, share))) as batches:
            yield from batches
        self.after_reading(plan.request)

    def checksums(self, plan: ScanPlan, bounds: pa.RecordBatch) -> list[Checksum]:
        request, dialect = plan.request, self.source.speaks(self.relation.columns)
        key = [dialect.key_part(name, bounds[name]) for name in bounds.schema.names]
        hashed = [dialect.columns[name] for name in dict.fromkeys([*request.columns, *bounds.schema.names])]
        outputs = [f"{part.subject} AS {name}" for part, name in zip(key, key_names(len(key)), strict=True)]
        outputs.append(f"{self.row_hash(hashed)} AS h")
        sql = self.sums(f"SELECT {', '.join(outputs)} {self.source.select(request).passing}", key)
        if len(sql.encode()) > self.longest_statement and len(bounds) > 2:
            middle = len(bounds) // 2
            return self.checksums(plan, bounds[: middle + 1])[:-1] + self.checksums(plan, bounds[middle:])[1:]
        self.raise_if_cancelled()
        checksums = read_sums(self.fetch(Statement(sql, SUMS)), len(bounds) + 1)
        self.after_reading(request)
        return checksums
