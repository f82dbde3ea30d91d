"""Optional abilities by which rows that nothing changes go from a source to a sink without being decoded."""

from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import pyarrow as pa

from headrace.contract.scan import ScanRequest

ENCODED_SCHEMA = pa.schema([("row", pa.large_binary())])
"""The schema of encoded rows. Each value is one row, in a format that only its source and its sink know."""


@runtime_checkable
class EncodesRows(Protocol):
    """An optional ability of a source: to answer a request that is `encoded` with batches of `ENCODED_SCHEMA`."""

    def encoding(self, request: ScanRequest) -> str | None:
        """Return the name of the format that the rows would have, or None if they must be decoded.

        Nothing can test encoded rows, so the source has to apply the whole request exactly. A value that it could not
        decode must fail the read all the same.
        """


@runtime_checkable
class StagesEncoded(Protocol):
    """An optional ability of a sink: to stage rows as a source has encoded them."""

    def takes_encoded(self, schema: pa.Schema, encoding: str) -> bool:
        """Return whether rows of this schema and format would be written just as the decoded rows would."""

    def stage_encoded(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> object:
        """Do what `stage` does, with batches of `ENCODED_SCHEMA` that `takes_encoded` has accepted."""
