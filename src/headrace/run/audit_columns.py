"""Adds the audit columns to rows. That comes last, so that nothing which compares a pipeline's rows sees them."""

from functools import partial

import pyarrow as pa

from headrace.run.session import Session
from headrace.run.stream import Batches, Rows
from headrace.spec.column_names import AUDIT_COLUMNS

_TIME = pa.timestamp("us", "UTC")
AUDIT = pa.schema(zip(AUDIT_COLUMNS, (_TIME, _TIME, pa.string(), pa.string()), strict=True))
_AUTHOR = "Headrace"


def stamped(rows: Rows, session: Session) -> Rows:
    """Return the rows as if this run had created them."""
    schema = pa.schema([*rows.schema, *AUDIT])
    return rows.through(partial(_stamped, schema, (session.now, session.now, _AUTHOR, session.run_id)), schema)


def _stamped(schema: pa.Schema, values: tuple[object, ...], batches: Batches) -> Batches:
    stamps = [pa.scalar(value, kind) for value, kind in zip(values, AUDIT.types, strict=True)]
    for batch in batches:
        yield pa.RecordBatch.from_arrays([*batch.columns, *(pa.repeat(s, len(batch)) for s in stamps)], schema=schema)
