"""Calls a Python joint with the rows of its upstream."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from headrace.errors import Code, RunError
from headrace.spec.model import PythonJoint


class Material:
    """The rows of one upstream joint, in memory."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_polars(self) -> Any:
        import polars

        return polars.from_arrow(self._table)

    def to_pandas(self) -> Any:
        """Whole numbers with NULLs are Python objects: as floating-point numbers they would lose digits."""
        return self._table.to_pandas(integer_object_nulls=True)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)


def call(joint: PythonJoint, root: Path, upstream: Mapping[str, pa.Table]) -> pa.RecordBatchReader:
    from headrace.connectors.records.functions import Function

    function = Function(joint.function, root / joint.folder)
    target, inputs = function.load(), {name: Material(table) for name, table in upstream.items()}
    with function.running():
        returned = target(inputs) if len(inputs) > 1 else target(*inputs.values())
    rows = function.rows(returned)
    if not rows.schema.names:
        hint = "For no rows, return an empty table or frame that has the columns."
        raise RunError(Code.BAD_VALUE, f"The function {joint.function} returned no column.", hint)
    return rows
