"""Reads what a sink's table holds, in the columns and types that its pipeline gives."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from headrace.classes import dataclass
from headrace.connectors.lossless import cast_exactly, fitted_schema
from headrace.contract import Pushdown, ScanRequest, Sink, Source, is_hidden
from headrace.errors import Place, ProjectError, RunError, located
from headrace.filters import (
    FALSE,
    TRUE,
    Compare,
    CompareColumns,
    Filter,
    In,
    IsNull,
    Leaf,
    any_of,
    columns_of,
    map_leaves,
)
from headrace.filters.evaluate import mask_of
from headrace.run.control import Control
from headrace.run.mirrors.conversion import converted, normalized
from headrace.run.scan import read_splits
from headrace.run.session import Session
from headrace.run.stream import NOTE, Batches, LocalRows, Rows
from headrace.spec.model import SinkJoint

UNFIT = f"{NOTE}unfit"
"""The column that is true where a stored value does not convert exactly. That value is given as NULL."""
_KEYS_A_STATEMENT = 65_536
"""A database takes some hundred bytes for each value of a list."""


@dataclass(frozen=True)
class StoredTable:
    """The existing table of a sink, to be compared with rows of the schema `wanted`."""

    wanted: pa.Schema
    sink_has_columns: bool | None
    """As the sink's `has_columns_for` says."""
    normalized: tuple[str, ...]
    """Those of `wanted` whose values the sink `normalizes`."""
    source: Source
    control: Control
    place: Place

    @cached_property
    def schema(self) -> pa.Schema:
        """The table's own columns, as they are read. A run that reads no row does not look them up."""
        with located(self.place):
            schema = self.source.schema()
            pairs, inferred = zip(self.wanted, fitted_schema(self.wanted, schema), strict=True), self.source.inferred()
            if texts := [own.name for field, own in pairs if own.name in inferred and field.type == pa.string()]:
                schema = self.source.keep_text(texts)
        return pa.schema(field for field in schema if not is_hidden(field))

    @property
    def has_columns(self) -> bool:
        """Whether `replace` with such rows would leave the table's columns as they are."""
        if self.sink_has_columns is None:
            return (self.schema.names, self.schema.types) == (self.wanted.names, self.wanted.types)
        return self.sink_has_columns

    def rows(self, where: Filter = TRUE) -> Rows:
        """Return the rows that pass `where` once they are converted, with the columns of `wanted` and UNFIT.

        A column that the table lacks is NULL. Each use of the result reads the table anew.
        """
        schema = self.wanted.append(pa.field(UNFIT, pa.bool_()))
        parts = [where]
        if isinstance(where, In) and not where.negated and self.source.database:
            starts = range(0, len(where.values), _KEYS_A_STATEMENT)
            parts = [replace(where, values=where.values.slice(start, _KEYS_A_STATEMENT)) for start in starts]
        return self.as_kept(LocalRows(schema, lambda: (batch for part in parts for batch in self._read(part, schema))))

    def as_kept(self, rows: Rows) -> Rows:
        """Return rows as the table would give them back, so that an unchanged one equals its stored row."""
        return rows.through(partial(_normalized, self.normalized)) if self.normalized else rows

    def _read(self, where: Filter, schema: pa.Schema) -> Batches:
        matched = zip(self.wanted.names, fitted_schema(self.wanted, self.schema), strict=True)
        stored = {name: field for name, field in matched if field.name in self.schema.names}
        pushed = map_leaves(where, lambda leaf: _in_storage(leaf, self.wanted, stored))
        if pushed == FALSE:
            return
        columns = tuple(dict.fromkeys(field.name for field in stored.values()))
        with located(self.place), ExitStack() as stack:
            plan = self.source.plan(ScanRequest(columns, () if pushed == TRUE else (pushed,)))
            is_exact = all(verdict.pushdown == Pushdown.EXACT for verdict in plan.verdicts) and all(
                name not in stored or stored[name].type == self.wanted.field(name).type for name in columns_of(where)
            )
            passes = None if is_exact else mask_of(where)
            with self.control.connecting():
                snapshot = stack.enter_context(self.source.open())
            stack.enter_context(self.control.stopping(snapshot.cancel))
            for batch in stack.enter_context(closing(read_splits(snapshot, snapshot.splits(plan)))):
                self.control.check()
                found = [
                    converted(batch[stored[f.name].name] if f.name in stored else pa.nulls(len(batch)), f.type)
                    for f in self.wanted
                ]
                unfit = reduce(pc.or_, (column.unfit for column in found))
                rows = pa.RecordBatch.from_arrays([*(column.values for column in found), unfit], schema=schema)
                yield rows.filter(passes(rows)) if passes else rows


def open_stored(session: Session, joint: SinkJoint, sink: Sink, rows: pa.Schema) -> StoredTable | None:
    """Return a sink's table, which exists. Returns None if its connector cannot read it."""
    with located(joint.place):
        if (source := sink.as_source(rows)) is None:
            try:
                source = session.storage.connectors[joint.catalog].source(joint.table)
            except ProjectError:
                return None
        has_columns = sink.has_columns_for(rows)
    columns = tuple(field.name for field in rows if sink.normalizes(field.type))
    return StoredTable(rows, has_columns, columns, source, session.control, joint.place)


def _normalized(names: Collection[str], batches: Batches) -> Batches:
    for batch in batches:
        columns = zip(batch.schema.names, batch.columns, strict=True)
        yield pa.record_batch(
            [normalized(values) if name in names else values for name, values in columns], batch.schema
        )


def _in_storage(leaf: Leaf, wanted: pa.Schema, stored: Mapping[str, pa.Field]) -> Filter:
    """Return a filter on the table's own columns that keeps every row which passes `leaf` once it is converted."""
    if not columns_of(leaf) <= stored.keys():
        return TRUE if leaf == IsNull(leaf.column) else FALSE
    own, kind = stored[leaf.column], wanted.field(leaf.column).type
    if isinstance(leaf, CompareColumns):
        other = stored[leaf.other]
        return replace(leaf, column=own.name, other=other.name) if own.type == other.type == kind else TRUE
    leaf = replace(leaf, column=own.name)
    if own.type == kind or leaf == IsNull(own.name, negated=True):
        return leaf
    if isinstance(leaf, IsNull):
        return any_of([leaf, _may_not_fit(own, kind)])
    if not _are_ordered_alike(own.type, kind):
        return TRUE
    try:
        if isinstance(leaf, Compare):
            return replace(leaf, value=cast_exactly(pa.repeat(leaf.value, 1), own)[0])
        return replace(leaf, values=cast_exactly(leaf.values, own)) if isinstance(leaf, In) else TRUE
    except RunError:
        return TRUE  # The stored type has no such constant.


def _are_ordered_alike(*kinds: pa.DataType) -> bool:
    are_exact_numbers = all(types.is_integer(kind) or types.is_decimal(kind) for kind in kinds)
    return are_exact_numbers or all(map(types.is_timestamp, kinds)) or all(map(types.is_time, kinds))


def _may_not_fit(own: pa.Field, kind: pa.DataType) -> Filter:
    """Return a filter that keeps every stored value which `kind` cannot hold."""
    if not (types.is_integer(own.type) and types.is_integer(kind)):
        return TRUE
    (low, high), (own_low, own_high) = _extremes(kind), _extremes(own.type)
    below = Compare(own.name, "<", pa.scalar(low, own.type)) if own_low < low else FALSE
    return any_of([below, Compare(own.name, ">", pa.scalar(high, own.type)) if own_high > high else FALSE])


def _extremes(integer: pa.DataType) -> tuple[int, int]:
    low = -(1 << integer.bit_width - 1) if types.is_signed_integer(integer) else 0
    return low, low + (1 << integer.bit_width) - 1
