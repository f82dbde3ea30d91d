"""Prepares a table that is missing, so that rows can be staged in its location."""

from contextlib import suppress

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NamespaceAlreadyExistsError, RESTError, TableAlreadyExistsError
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, update
from sqlalchemy.exc import IntegrityError

from headrace.connectors.iceberg.evolution import partition_fields
from headrace.connectors.iceberg.retention import NEW_TABLE_PROPERTIES
from headrace.connectors.iceberg.schema import to_iceberg, with_new_ids
from headrace.connectors.lakehouse.table import PLACEHOLDER, TableLayout
from headrace.errors import Code, RunError


def planned_table(catalog: Catalog, identifier: tuple[str, ...]) -> Table:
    """Start to create a table, which is the only way to learn where the catalog would put it.

    Where it cannot stage a creation, the table is created now, with the columns that count as missing.
    """
    if not catalog.namespace_exists(identifier[:-1]):
        # Another run may create it first.
        with suppress(NamespaceAlreadyExistsError, IntegrityError):
            catalog.create_namespace(identifier[:-1])
    schema = with_new_ids(list(PLACEHOLDER), 0)
    try:
        try:
            return catalog.create_table_transaction(identifier, schema, properties=NEW_TABLE_PROPERTIES)._table
        except (NotImplementedError, RESTError, ValueError):
            # REST catalogs refuse with 400, 406 or 501, and Glue may know no location before the table exists.
            # Any other cause stops this request too.
            return catalog.create_table(identifier, schema, properties=NEW_TABLE_PROPERTIES)
    except TableAlreadyExistsError:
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
