"""A dataflow's destination, as a sink and its catalog."""

from typing import Any

from headrace.date_folders import DATE_FOLDERS
from headrace.errors import Code, Diagnostics, ProjectError
from headrace.spec.column_names import ColumnNames
from headrace.spec.dataflows.connection_keys import configuration
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.dataflows.dated import date_folders, in_folders
from headrace.spec.dataflows.io_options import WRITING_KEYS, with_write_options
from headrace.spec.dataflows.transforms import Transforms
from headrace.spec.dataflows.windows import BY_WATERMARK
from headrace.spec.documents import Entries, listed
from headrace.spec.keys import check_known
from headrace.spec.mirrors import MIRROR, MIRROR_KEYS, MirrorKeys, OnSchemaChange, read_mirror
from headrace.spec.model import Catalog, SinkJoint, Text
from headrace.tables import Mode, TableRef, Versions, Write

MODES = {"append": Mode.APPEND, "overwrite": Mode.REPLACE, "full_load": Mode.REPLACE, "merge_upsert": Mode.MERGE}
MODES |= {"merge_overwrite": Mode.DELETE_INSERT, "scd2": Mode.SCD2, MIRROR: Mode.REPLACE}
_VERSIONS = Versions("__valid_from", "__valid_to", "__is_current")


class DestinationKeys(MirrorKeys, frozen=True, kw_only=True):
    connection_name: str
    schema_name: str | None = None
    table: str
    configure: dict[str, Any] | None = None
    load_type: str = "append"
    merge_keys: str | list[str] | None = None
    partition_columns: list[Any] | None = None
    on_schema_change: OnSchemaChange = "evolve"
    per_batch: bool = False
    audit_columns: bool | None = None
    column_names: ColumnNames | None = None


def build_sink(
    name: str,
    entries: Entries,
    keys: DestinationKeys,
    connection: NamedConnection,
    transforms: Transforms,
    window: tuple[str, ...],
    remarks: Diagnostics,
) -> tuple[SinkJoint, Catalog]:
    check_known("load type", keys.load_type, MODES, entries.where("load_type"))
    mode, own = MODES[keys.load_type], configuration(entries)
    is_keyed = mode in (Mode.MERGE, Mode.DELETE_INSERT, Mode.SCD2)
    if is_keyed and not (keys.merge_keys or window):
        message = f"The load type {keys.load_type} needs 'merge_keys'."
        raise ProjectError(Code.BAD_SETTING, message, "List the columns of the key.", entries.where("load_type"))
    mirror = read_mirror(keys, entries) if keys.load_type == MIRROR else None
    if not mirror and (given := [key for key in MIRROR_KEYS if entries.get(key) is not None]):
        message, hint = f"The load type {keys.load_type} takes no '{given[0]}'.", "Remove it, or set load_type: mirror."
        raise ProjectError(Code.UNKNOWN_KEY, message, hint, entries.where(given[0]))
    merge_keys = (listed(keys.merge_keys) or window) if is_keyed or mirror else ()
    effective = own.get("scd2_effective_column")
    table = TableRef(keys.table, keys.schema_name)
    for_connector = own.without(*WRITING_KEYS, DATE_FOLDERS, BY_WATERMARK)
    if mode == Mode.SCD2:
        for_connector = for_connector.without("scd2_effective_column")
    catalog, table = connection.access(f"{name}.destination", for_connector, table, is_source=False)
    entries.places["write_strategy"] = entries.where("merge_keys" if merge_keys else "load_type")
    write = Write(
        mode,
        tuple(map(transforms.final_name, merge_keys)),
        tuple(map(transforms.final_name, transforms.partitions)),
        _VERSIONS if mode == Mode.SCD2 else None,
        evolves=keys.on_schema_change == "evolve",
    )
    joint = SinkJoint(
        name=name,
        place=entries.place,
        settings=entries,
        query=Text("", entries.place),
        catalog=catalog.name,
        storage_name=connection.name,
        table=table,
        write=write,
        effective_column=None if effective is None else transforms.final_name(str(effective)),
        per_batch=keys.per_batch,
        mirror=mirror,
        replaces_window=bool(window),
        audit_columns=transforms.shaping.audit_columns,
        column_names=transforms.shaping.column_names,
    )
    joint = in_folders(joint, date_folders(name, connection, own, remarks))
    return with_write_options(joint, connection.format, (connection.for_flows, own), remarks), catalog
