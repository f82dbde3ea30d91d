"""Gives a table's columns the types that new values need, and reads files that were written before such a change."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from headrace.connectors.datafiles.types import plain_type
from headrace.connectors.evolution import StoredValues, evolved_type, refuse_changes, schema_changes
from headrace.connectors.lakehouse.fitting import fitted, layout_after
from headrace.connectors.lakehouse.reading import read_file
from headrace.connectors.lakehouse.table import LiveFile, TableLayout, TableVersion, field_id, plain_schema
from headrace.connectors.lossless import cast_exactly, fitted_schema
from headrace.contract import Mode, SchemaChange, Write


class EvolvingLayout:
    """The layout that a table gets from one write, given the values that have been seen so far."""

    def __init__(self, head: TableVersion, rows: pa.Schema, write: Write) -> None:
        """`rows` is a `stored_schema`."""
        self._head, self._rows, self._write = head, rows, write
        self._old = head.layout.schema if head.layout and head.exists else None
        kept = self._old if self._old and write.mode != Mode.REPLACE else ()
        self._stored = {field.name: stored_values(head, field) for field in kept}
        self._kinds: dict[str, pa.DataType] = {}
        self.layout = self._checked()

    @property
    def changes(self) -> tuple[SchemaChange, ...]:
        return self._changes(self.layout)

    def admit(self, batch: pa.RecordBatch) -> TableLayout:
        """Make room for the values of some columns, or raise LOSSY_WRITE. Returns the layout."""
        for values, field in zip(batch.columns, fitted_schema(batch.schema, self.layout.schema), strict=True):
            own = plain_type(field.type)
            if field.name in self._stored and (kind := self._type_for(field.with_type(own), values)) != own:
                self._kinds[field.name] = kind
                self.layout = self._checked()
        return self.layout

    def _type_for(self, field: pa.Field, values: pa.Array) -> pa.DataType:
        stored = self._stored[field.name]
        if not (field.nullable or pa.types.is_nested(field.type)):
            stored = stored.declared()
        # A table that may not change takes whatever fits, even as the first value of a column.
        kind = None if self._write.evolves else evolved_type(field.type, values, stored.declared())
        if kind is None:
            kind = evolved_type(field.type, values, stored)
        # Where no type holds both, the cast says which value stands in the way.
        return cast_exactly(values, field).type if kind is None else kind

    def _checked(self) -> TableLayout:
        layout = layout_after(self._head, self._rows, self._write, self._kinds)
        if not self._write.evolves:
            refuse_changes(self._changes(layout))
        self._head.check_write(self._write, layout)
        return layout

    def _changes(self, layout: TableLayout) -> tuple[SchemaChange, ...]:
        return () if self._old is None else schema_changes(plain_schema(self._old), plain_schema(layout.schema))


def stored_values(head: TableVersion, field: pa.Field) -> StoredValues:
    """The values that the table has in one column."""

    def read() -> Iterator[pa.Array]:
        for place, file in enumerate(head.files):
            if pa.types.is_nested(field.type) or not head.statistics(place, field).only_nulls:
                with closing(read_file(file, [field], ahead=False)) as batches:
                    yield from (batch.column(0) for batch in batches)

    return StoredValues(read)


def keeps_files(old: pa.Schema | pa.DataType, new: pa.Schema | pa.DataType) -> bool:
    """Whether every reader takes a file with the `old` fields for one with the `new`, of which there may be more.

    A format with field ids keeps an id only through a change of type that it allows.
    """
    if isinstance(old, pa.Schema | pa.StructType):
        pairs = [(own, new.field(own.name) if own.name in new.names else None) for own in old]
    else:
        pairs = [(old.field(place), new.field(place)) for place in range(old.num_fields)]
    return all(other is not None and _keeps_values(own, other) for own, other in pairs)


def read_as(
    file: LiveFile, written: pa.Schema, fields: Sequence[pa.Field], *, ahead: bool = True
) -> Generator[pa.RecordBatch, None, None]:
    """The rows of a file of the schema `written`, as `plain_schema(fields)`. Columns go by name."""
    own = [written.field(field.name) for field in fields if field.name in written.names]
    schema = plain_schema(fields)
    with closing(read_file(file, own, ahead=ahead)) as batches:
        yield from (fitted(batch, schema) for batch in batches)


def _keeps_values(old: pa.Field, new: pa.Field) -> bool:
    if field_id(old) != field_id(new):
        return False
    has_id = field_id(old) is not None
    # By name, deltalake reads no file in which a map's items lack a field.
    if pa.types.is_nested(old.type) and (has_id or not pa.types.is_map(old.type)):
        return old.type.id == new.type.id and keeps_files(old.type, new.type)
    return has_id or old.type == new.type
