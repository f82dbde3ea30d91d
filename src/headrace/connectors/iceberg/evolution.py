"""The updates that create a table, or give it other columns or partitions and keep what is declared of the rest."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER, SortField, SortOrder
from pyiceberg.transforms import parse_transform
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType
from sqlalchemy.exc import IntegrityError

from headrace.connectors.iceberg.metadata import to_iceberg, with_new_ids
from headrace.connectors.iceberg.retention import NEW_TABLE_PROPERTIES
from headrace.connectors.lakehouse.failures import unsupported
from headrace.connectors.lakehouse.table import PLACEHOLDER, TableLayout, field_id
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

_WIDER = {pa.int32(): pa.int64(), pa.float32(): pa.float64()}


class Evolution:
    """Plans a change of layout. Keys, sort order and partitions follow by name a column that gets a new id."""

    def __init__(self, metadata: TableMetadata, old: TableLayout, new: TableLayout, name: str) -> None:
        self._metadata, self._old, self._new, self._name = metadata, old, new, name
        self._current = metadata.schema()
        self._schema = Schema(*map(self._column, new.schema))
        self._ids = set(self._schema.field_ids)

    def check(self) -> None:
        """Refuse a change that would take something from the table besides its rows."""
        metadata, hint = self._metadata, "Cast the column to the table's type, or alter the table first."
        branches = [name for name, ref in metadata.refs.items() if ref.snapshot_ref_type == "branch" and name != "main"]
        # Branches share the table's columns, whereas a tag keeps those of its snapshot.
        if branches and (
            lost := list(map(self._current.find_column_name, sorted(self._current.field_ids - self._ids)))
        ):
            feature = f"the branch '{branches[0]}', and that would lose the column '{lost[0]}'"
            raise unsupported(self._name, feature, "Supply the column in the table's type, or write to another table.")
        if metadata.format_version == 1 and self._is_repartitioned():
            raise unsupported(self._name, "format version 1 and is to get other partitions", "Upgrade it to version 2.")
        for number in self._keys():
            field = self._schema.find_field(number)
            if not field.field_type.is_primitive or str(field.field_type) in ("float", "double"):
                feature = f"'{field.name}' as an identifier, and it is to be {field.field_type}"
                raise unsupported(self._name, feature, hint)
        parts: list[SortField | PartitionField] = [*self._order().fields, *partition_fields(self._new, 0)]
        for part in parts:
            field = self._schema.find_field(part.source_id)
            if not part.transform.can_transform(field.field_type):
                feature = f"{part.transform}({field.name}) to lay rows out, and the column is to be {field.field_type}"
                raise unsupported(self._name, feature, hint)

    def updates(self) -> Iterator[update.TableUpdate]:
        metadata = self._metadata
        if self._schema.fields != self._current.fields:
            number = 1 + max(schema.schema_id for schema in metadata.schemas)
            schema = Schema(*self._schema.fields, schema_id=number, identifier_field_ids=self._keys())
            yield update.AddSchemaUpdate(schema=schema)
            yield update.SetCurrentSchemaUpdate.model_validate({"schema-id": -1})
        if (order := self._order()).fields != metadata.sort_order().fields:
            known = next((own.order_id for own in metadata.sort_orders if own.fields == order.fields), None)
            if known is None:
                yield update.AddSortOrderUpdate.model_validate({"sort-order": order})
            yield update.SetDefaultSortOrderUpdate.model_validate({"sort-order-id": -1 if known is None else known})
        if self._is_repartitioned():
            yield from self._repartition()

    def _column(self, field: pa.Field) -> NestedField:
        for own, declared in zip(self._old.schema, self._current.fields, strict=True):
            if (field_id(own), own.type) == (field_id(field), field.type):
                return declared if own.name == field.name else declared.model_copy(update={"name": field.name})
        return _documented(to_iceberg(field), self._current.as_struct())

    def _successor(self, number: int) -> int | None:
        """The id of a column after the change. None if it is dropped."""
        if number in self._ids:
            return number
        name = fold(self._current.find_column_name(number) or "")
        return next((own for own in self._ids if fold(self._schema.find_column_name(own) or "") == name), None)

    def _keys(self) -> list[int]:
        """Return the ids of the identifier's columns, or none if one of them is dropped."""
        keys = [self._successor(number) for number in self._current.identifier_field_ids]
        return [] if None in keys else list(filter(None, keys))

    def _order(self) -> SortOrder:
        """Return the sort order, up to the first column that is dropped."""
        fields = []
        for part in self._metadata.sort_order().fields:
            if (number := self._successor(part.source_id)) is None:
                break
            fields.append(part.model_copy(update={"source_id": number}))
        number = 1 + max(order.order_id for order in self._metadata.sort_orders)
        return SortOrder(*fields, order_id=number) if fields else UNSORTED_SORT_ORDER

    def _is_repartitioned(self) -> bool:
        sources = [part.source_id for part in self._metadata.spec().fields if str(part.transform) != "void"]
        return self._new.partitions != self._old.partitions or not self._ids.issuperset(sources)

    def _repartition(self) -> Iterator[update.TableUpdate]:
        """Yield the updates for the new spec. A partition field keeps its id in every spec that has it."""

        def meaning(part: PartitionField) -> tuple[object, ...]:
            return part.source_id, part.name, str(part.transform)

        specs = self._metadata.partition_specs
        known = {meaning(part): part for spec in specs for part in spec.fields}
        first_id = 1 + (self._metadata.last_partition_id or PARTITION_FIELD_ID_START - 1)
        fields = tuple(known.get(meaning(part), part) for part in partition_fields(self._new, first_id))
        number = next((spec.spec_id for spec in specs if spec.fields == fields), None)
        if number is None:
            yield update.AddPartitionSpecUpdate(spec=PartitionSpec(*fields, spec_id=1 + max(self._metadata.specs())))
        yield update.SetDefaultSpecUpdate.model_validate({"spec-id": -1 if number is None else number})


def with_kept_ids(new: Iterable[pa.Field], old: Iterable[pa.Field]) -> list[pa.Field]:
    """`new`, with the ids of their namesakes in `old`, at any depth, where Iceberg allows the change of type."""
    known = {fold(field.name): field for field in old}
    return [_promoted(field, known.get(fold(field.name))) or field for field in new]


def _promoted(new: pa.Field, old: pa.Field | None) -> pa.Field | None:
    """`new` under the id of `old`, or None if it has to be another field."""
    if old is None:
        return None
    kind, was = new.type, old.type
    if pa.types.is_struct(kind) and pa.types.is_struct(was):
        kind = pa.struct(with_kept_ids(kind, was))
    elif pa.types.is_map(kind) and pa.types.is_map(was):
        item = _promoted(kind.item_field, was.item_field)
        kind = pa.map_(was.key_field, item) if item is not None and kind.key_type == was.key_type else None
    elif pa.types.is_list(kind) and pa.types.is_list(was):
        element = _promoted(kind.value_field, was.value_field)
        kind = None if element is None else pa.list_(element)
    elif pa.types.is_decimal(kind) and pa.types.is_decimal(was):
        kind = kind if kind.scale == was.scale and kind.precision >= was.precision else None
    elif kind not in (was, _WIDER.get(was)):
        return None
    return None if kind is None else pa.field(new.name, kind, new.nullable, old.metadata)


def partition_fields(layout: TableLayout, first_id: int) -> tuple[PartitionField, ...]:
    return tuple(
        PartitionField(field_id(layout.schema.field(own.column)), number, parse_transform(own.transform), own.name)
        for number, own in enumerate(layout.partitions, first_id)
    )


def _documented(field: NestedField, old: StructType) -> NestedField:
    """`field` with the docs, at any depth, of its namesake in `old`."""
    for own in old.fields:
        if fold(own.name) == fold(field.name):
            kind = _documented_type(field.field_type, own.field_type)
            return NestedField(field.field_id, field.name, kind, field.required, own.doc)
    return field


def _documented_type(kind: IcebergType, old: IcebergType) -> IcebergType:
    if isinstance(kind, StructType) and isinstance(old, StructType):
        return StructType(*(_documented(field, old) for field in kind.fields))
    if isinstance(kind, ListType) and isinstance(old, ListType):
        return ListType(kind.element_id, _documented_type(kind.element_type, old.element_type), kind.element_required)
    if isinstance(kind, MapType) and isinstance(old, MapType):
        key, value = _documented_type(kind.key_type, old.key_type), _documented_type(kind.value_type, old.value_type)
        return MapType(kind.key_id, key, kind.value_id, value, kind.value_required)
    return kind


def planned_table(catalog: Catalog, identifier: tuple[str, ...]) -> Table:
    """Start to create a table, which is the only way to learn where the catalog would put it.

    Where it cannot stage a creation, the table is created now, with the columns that count as missing.
    """
    if not catalog.namespace_exists(identifier[:-1]):
        # Another run may create it first.
        with suppress(exceptions.NamespaceAlreadyExistsError, IntegrityError):
            catalog.create_namespace(identifier[:-1])
    schema = with_new_ids(list(PLACEHOLDER), 0)
    try:
        try:
            return catalog.create_table_transaction(identifier, schema, properties=NEW_TABLE_PROPERTIES)._table
        except (NotImplementedError, exceptions.RESTError, ValueError):
            # REST catalogs refuse with 400, 406 or 501, and Glue may know no location before the table exists.
            # Any other cause stops this request too.
            return catalog.create_table(identifier, schema, properties=NEW_TABLE_PROPERTIES)
    except exceptions.TableAlreadyExistsError:
        return catalog.load_table(identifier)


def staged_creation(
    catalog: Catalog, identifier: tuple[str, ...], layout: TableLayout, location: str
) -> tuple[Table, tuple[update.TableUpdate, ...]]:
    """The table as it will be, and the updates that create it."""
    schema = Schema(*map(to_iceberg, layout.schema))
    spec = PartitionSpec(*partition_fields(layout, PARTITION_FIELD_ID_START))
    transaction = catalog.create_table_transaction(identifier, schema, location, spec, properties=NEW_TABLE_PROPERTIES)
    if transaction.table_metadata.schema().as_struct() != schema.as_struct():
        message = f"The catalog numbers the columns of {'.'.join(identifier)} in a way of its own."
        raise RunError(Code.WRITE_FAILED, message, "Create the table with another tool, and run again.")
    # PyIceberg has no public way to add a snapshot of one's own to a table that it is creating.
    return transaction._table, transaction._updates
