"""Fits rows to the columns that a sink already has, or refuses: no value changes on the way."""

import pyarrow as pa
import pyarrow.compute as pc

from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def fitted_schema(incoming: pa.Schema, existing: pa.Schema) -> pa.Schema:
    """The incoming columns in their order: under the sink's name and type where it has them, else as they are."""
    known = {fold(field.name): field for field in existing} | {field.name: field for field in existing}
    return pa.schema([known.get(field.name, known.get(fold(field.name), field)) for field in incoming])


def fit(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Cast `batch`, column by column, to a schema from `fitted_schema`."""
    columns = [cast_exactly(column, field) for column, field in zip(batch.columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def cast_exactly(values: pa.Array, field: pa.Field) -> pa.Array:
    """Cast, or raise LOSSY_WRITE unless casting back gives the same values."""
    if values.type == field.type:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), field.type)
    try:
        cast = _cast(values, field.type)
        back = _cast(cast, values.type)
        if pa.types.is_nested(values.type):
            changed = values[:0] if values.equals(back) else values
        else:
            differs = pc.not_equal(values, back)
            is_float = pa.types.is_floating(values.type)
            changed = values.filter(pc.and_not(differs, pc.is_nan(values)) if is_float else differs)
    except _CAST_ERRORS as error:
        raise _lossy(values, field, str(error)) from error
    if len(changed):
        raise _lossy(values, field, f"{changed[0]} would change")
    return cast


def _cast(values: pa.Array, target: pa.DataType) -> pa.Array:
    kinds = (values.type, target)
    if any(map(pa.types.is_decimal, kinds)) and any(pa.types.is_floating(k) or pa.types.is_integer(k) for k in kinds):
        if pa.types.is_integer(target):
            return values.cast(target)
        # Through text, 0.1 stays 0.1, and an integer needs room only for its own digits.
        return values.cast(pa.string()).cast(target)
    return values.cast(target)


def _lossy(values: pa.Array, field: pa.Field, detail: str) -> RunError:
    message = f"The sink's column '{field.name}' is {field.type}, and cannot hold these {values.type} values: {detail}."
    hint = "Cast the column in the pipeline, widen it in the sink, or rebuild the sink with --full-refresh."
    return RunError(Code.LOSSY_WRITE, message, hint)
