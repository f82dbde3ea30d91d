"""One dataflow as joints: a source, one for each transform, and a sink that has the dataflow's name."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, cast

from headrace.classes import dataclass
from headrace.date_folders import DATE_FOLDERS
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, tuning_notice, warning
from headrace.options import Options, parse_options
from headrace.spec.column_names import ColumnNames, read_shaping
from headrace.spec.dataflows.backward import BACKWARD_KEYS, with_backward
from headrace.spec.dataflows.connections import NamedConnection, configuration
from headrace.spec.dataflows.dated import date_folders, folder_watermark, in_folders
from headrace.spec.dataflows.deduplication import Deduplication
from headrace.spec.dataflows.functions import function_catalog
from headrace.spec.dataflows.hint_types import TypeSystem
from headrace.spec.dataflows.hints import reader_options
from headrace.spec.dataflows.home import Home
from headrace.spec.dataflows.io_options import WRITING_KEYS, drop_read_tuning, with_write_options
from headrace.spec.dataflows.queries import query_joints
from headrace.spec.dataflows.table_hints import TableHints
from headrace.spec.dataflows.transforms import Transforms, read_transforms
from headrace.spec.dataflows.windows import BY_WATERMARK, read_window
from headrace.spec.documents import Entries, as_mapping, listed
from headrace.spec.keys import check_known, read_tags, read_watermark, varied_options
from headrace.spec.mirrors import MIRROR, MIRROR_KEYS, MirrorKeys, OnSchemaChange, read_mirror, reads_log
from headrace.spec.model import Catalog, Joint, Pipeline, Rejects, SinkJoint, SourceJoint, SqlJoint, Text
from headrace.spec.rejects import ON_BAD_ROW, on_bad_row, read_rejects
from headrace.spec.rules.secrecy import uses_in
from headrace.spec.variables import Variables
from headrace.sql.quoting import fold
from headrace.sql.selection import Selection, Star, read_column, read_filter
from headrace.tables import Mode, TableRef, Versions, Write

MODES = {"append": Mode.APPEND, "overwrite": Mode.REPLACE, "full_load": Mode.REPLACE, "merge_upsert": Mode.MERGE}
MODES |= {"merge_overwrite": Mode.DELETE_INSERT, "scd2": Mode.SCD2, MIRROR: Mode.REPLACE}
_NAMED_BY = {"database": ("table", "query"), "file": ("table",), "api": ("table",)}
_NAMED_BY["lakehouse"] = _NAMED_BY["database"]
_DETECTED = ("csv", "json", "jsonl", "excel")
"""Formats whose reader finds the types."""
_VERSIONS = Versions("__valid_from", "__valid_to", "__is_current")


class FlowKeys(Options, frozen=True, kw_only=True):
    name: str
    stage: str | None = None
    description: str | None = None
    tags: str | list[Any] | None = None
    is_active: bool = True
    processing_mode: Literal["batch", "microbatch", "streaming"] | None = None
    group_number: int | None = None
    execution_order: int | None = None
    dataflow_id: str | None = None
    workspace_id: str | None = None
    configure: dict[str, Any] | None = None
    source: dict[str, Any]
    transform: dict[str, Any] | None = None
    destination: dict[str, Any]


class FlowSourceKeys(Options, frozen=True, kw_only=True):
    connection_name: str
    schema_name: str | None = None
    table: str | None = None
    configure: dict[str, Any] | None = None
    query: str | None = None
    python_function: str | None = None
    filter_expression: str | None = None
    watermark_columns: str | list[str] | None = None
    watermark: Any = None
    changes: str | None = None
    on_bad_row: Any = None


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


@dataclass(frozen=True)
class Context:
    """What the dataflows of a document share. A connection is None if it is broken."""

    connections: Mapping[str, NamedConnection | None]
    variables: Variables
    hints: TableHints
    home: Home
    shaping: Entries
    """The defaults of `audit_columns` and `column_names`."""
    is_offline: bool = False
    """Whether a dataflow is built though its storage is missing."""


def build_flow(name: str, entries: Entries, keys: FlowKeys, context: Context) -> Pipeline | None:
    """The joints, catalogs and warnings of one dataflow. None if one of its connections is broken."""
    connections = context.connections
    source, transform, destination = (
        as_mapping(entries.get(key), f"'{key}'", entries.where(key)) for key in ("source", "transform", "destination")
    )
    problems = Diagnostics()
    for end in (source, destination):
        end.keep_spelling("connection_name", "schema_name", "table", "filter_expression")
        if isinstance(used := end.get("connection_name"), str):
            with problems.collect():
                check_known("connection", used, connections, end.where("connection_name"), Code.UNKNOWN_NAME)
    with problems.collect():
        context.home.read_query(source)
    if reader := connections.get(str(source.get("connection_name"))):
        with problems.collect():
            if reader.uses_hints:
                context.hints.add_to(transform, source)
            else:
                transform.pop("schema_hints", None)
    with problems.collect():
        window = read_window(source, transform, destination, problems)
    with problems.collect():
        reads = parse_options(FlowSourceKeys, source, "a dataflow's source", source.where)
    with problems.collect():
        writes = parse_options(DestinationKeys, destination, "a dataflow's destination", destination.where)
    if reader is None:
        transform.pop("schema_hints", None)  # Its connection would tell what their names mean.
    with problems.collect():
        shaping = read_shaping(context.shaping, destination)
        transforms = read_transforms(transform, destination, reader.type_system if reader else TypeSystem(), shaping)
    problems.raise_errors()
    reader, writer = connections[reads.connection_name], connections[writes.connection_name]
    if reader is None or writer is None:
        return None
    if (missing := reader.missing or writer.missing or writer.unwritable) and not context.is_offline:
        build = partial(build_flow, name, entries, keys, replace(context, is_offline=True))
        return replace(_refused(name, entries, missing, context.home), unbuilt={name: build})
    deduplication = Deduplication(transforms, listed(reads.watermark_columns), destination)
    with problems.collect():
        transforms.check_masks(listed(writes.merge_keys))
    with problems.collect(source.place):
        first, from_catalog = _source(name, source, reads, reader, deduplication, context, problems)
    with problems.collect(destination.place):
        last, to_catalog = _sink(name, destination, writes, writer, transforms, window, problems)
    with problems.collect(source.where(ON_BAD_ROW)):
        rejects, for_rejects = _rejects(name, source, connections)
    problems.raise_errors()

    first = replace(first, rejects=rejects)
    first_read = replace(first, watermark=None) if last.mirror else first
    is_computed = reader.kind == "lakehouse" and reads.query
    joints: list[Joint] = query_joints(first_read, reader, context.variables) if is_computed else [first_read]
    watermarks = listed(reads.watermark_columns)
    for number, step in enumerate(transforms.steps(*deduplication.steps()), 1):
        own = f"__{name}.{number}"
        query, expand = step.over(joints[-1].name)
        joint = SqlJoint(name=own, place=query.place, settings=transform, part_of=name, query=query, expand=expand)
        joints.append(joint)
    query, expand = transforms.projection(deduplication.order).over(joints[-1].name)
    turn = None if keys.group_number is None else (keys.group_number, keys.execution_order or 0)
    joints.append(replace(last, query=query, expand=expand, tags=read_tags(entries), turn=turn))
    warnings = [*problems, *_ignored_in_source(name, source, reader), *_ignored_in_flow(entries, keys)]
    warnings += (*transforms.warnings, *deduplication.warnings(name, last.write.keys))
    if last.mirror and watermarks and deduplication.order != watermarks:
        message = f"'watermark_columns' has no effect on '{name}': a mirror finds its changes without one."
        warnings.append(warning(Code.NO_EFFECT, message, "Remove it.", source.where("watermark_columns")))
    for typed in transforms.hints:
        sorts_wrong = typed.format and not re.match(r"%Y\W?%m\W?%d", typed.format)
        if sorts_wrong and reader.format not in _DETECTED and fold(typed.column) in map(fold, watermarks):
            message = f"The watermark '{typed.column}' is compared before its hint: as text, it would miss new rows."
            hint = "If the source holds it as text, use another column, or a 'query' that makes it a date."
            warnings.append(warning(Code.BAD_WATERMARK, message, hint, typed.place))
    catalogs = {catalog.name: catalog for catalog in (from_catalog, to_catalog, for_rejects) if catalog}
    return Pipeline(reader.root, catalogs, {joint.name: joint for joint in joints}, diagnostics=tuple(warnings))


def _refused(name: str, entries: Entries, error: Diagnostic, home: Home) -> Pipeline:
    """Return a dataflow that cannot run, as one joint that commands can name."""
    query = Text("SELECT 1", entries.place)
    joint = SqlJoint(name=name, place=entries.place, settings=entries, query=query, tags=read_tags(entries))
    return Pipeline(home.root, joints={name: joint}, refused={name: error})


def _ignored_in_flow(entries: Entries, keys: FlowKeys) -> Iterator[Diagnostic]:
    is_given = {
        "processing_mode": keys.processing_mode not in (None, "batch"),
        "execution_order": keys.execution_order is not None and keys.group_number is None,
        "configure": bool(keys.configure),
    }
    return (tuning_notice(key, entries.where(key)) for key in is_given if is_given[key])


def _source(
    name: str,
    entries: Entries,
    keys: FlowSourceKeys,
    connection: NamedConnection,
    deduplication: Deduplication,
    context: Context,
    remarks: Diagnostics,
) -> tuple[SourceJoint, Catalog]:
    transforms = deduplication.transforms
    _check_naming(entries, connection)
    own = configuration(entries)
    folders = date_folders(name, connection, own, remarks)
    watermark = read_watermark(entries, "watermark_columns") or folder_watermark(folders, entries)
    watermark = with_backward(watermark, name, own, connection.for_flows, remarks)
    own = own.without(*BACKWARD_KEYS, DATE_FOLDERS)
    if connection.kind == "file":
        drop_read_tuning(own, remarks)
    if connection.kind == "api":
        from headrace.spec.dataflows.api import api_watermark

        watermark = api_watermark(watermark, connection.configure, own, remarks)
    watermarks = watermark.columns if watermark else ()
    table = TableRef(keys.table, keys.schema_name, keys.query, keys.python_function)
    if keys.query and connection.kind == "database":
        table = replace(table, table=None)
    folder = context.home.module_folder(keys.python_function) if keys.python_function else None
    if folder and "module_path" not in {*own, *connection.configure}:
        own.put("module_path", str(folder), entries.where("python_function"))
    catalog, table = connection.access(f"{name}.source", own, table, is_source=True)
    if connection.kind == "function":
        catalog = function_catalog(catalog, connection, context.connections)
    place, text = entries.where("filter_expression"), keys.filter_expression
    is_native = connection.kind == "database"
    conjuncts = read_filter(context.variables.in_sql(text, place), place) if text and not is_native else ()
    if connection.format in _DETECTED:
        compared = {*map(fold, watermarks), *(fold(name.parts[0]) for c in conjuncts for name in c.expression.names)}
        is_excel = connection.format == "excel"
        options = reader_options(transforms.hints, transforms.texts, catalog.options, compared, has_dates=is_excel)
        # A source's own types are checked against its columns, and a catalog's are not. A hint may name a missing one.
        known, stated = catalog.options.get("types", {}), (own.get("read_options") or {}).get("types")
        if isinstance(known, dict) and options["types"]:
            cast("Entries", catalog.options)["types"] = known | options["types"]
        options["types"] = stated if isinstance(stated, dict) else {}
        table = replace(table, options=options)
    hidden = transforms.hidden_columns(deduplication.order) if connection.kind in ("file", "api") else []
    items = (Star(entries.place), *(read_column(None, column, entries.place) for column in hidden))
    joint = SourceJoint(
        name=f"__{name}.0",
        place=entries.place,
        settings=entries,
        part_of=name,
        catalog=catalog.name,
        storage_name=connection.name,
        table=table,
        selection=Selection(items, conjuncts),
        native_filter=Text(text, place) if text and is_native else None,
        watermark=watermark and replace(watermark, column_names=transforms.shaping.column_names),
        reads_log=reads_log(entries),
        added_columns=transforms.added,
        masked=transforms.masked(
            uses_in(Selection(items, conjuncts)), has_native_sql=is_native and bool(text or keys.query)
        ),
        varied=varied_options(connection.configure) | varied_options(own),
    )
    return in_folders(joint, folders), catalog


def _rejects(
    name: str, source: Entries, connections: Mapping[str, NamedConnection | None]
) -> tuple[Rejects | None, Catalog | None]:
    """Read `on_bad_row`, in which `connection_name` may stand for `catalog`."""
    if (declared := on_bad_row(source)) is None:
        return None, None
    entries = declared.without("connection_name", "schema_name")
    if "connection_name" in declared:
        entries.put("catalog", declared["connection_name"], declared.where("connection_name"))
    rejects = read_rejects(entries, name)
    check_known("connection", rejects.table.catalog, connections, entries.where("catalog"), Code.UNKNOWN_NAME)
    if (connection := connections[rejects.table.catalog]) is None:
        return None, None
    table = replace(rejects.table.table, namespace=declared.spellings.get("schema_name"))
    catalog, table = connection.access(f"{name}.rejects", Entries(entries.place), table, is_source=False)
    joint = replace(rejects.table, catalog=catalog.name, storage_name=connection.name, table=table)
    return replace(rejects, table=joint), catalog


def _ignored_in_source(name: str, source: Entries, connection: NamedConnection) -> Iterator[Diagnostic]:
    if connection.kind == "database" and source.get("schema_name") and source.get("query") and not source.get("table"):
        message = f"'schema_name' has no effect on '{name}': a 'query' names its tables itself."
        yield warning(Code.NO_EFFECT, message, "Remove it.", source.where("schema_name"))


def _check_naming(source: Entries, connection: NamedConnection) -> None:
    if (wanted := _NAMED_BY.get(connection.kind)) is None:
        return
    hint = f"A source on a {connection.kind} connection names its {' or its '.join(map(repr, wanted))}."
    if connection.kind == "api":
        hint = "Name its 'endpoint' in 'configure'."
    given = [key for key in ("table", "query", "python_function") if source.get(key)]
    if refused := [key for key in given if key not in wanted]:
        message = f"The connection '{connection.name}' takes no '{refused[0]}'."
        raise ProjectError(Code.UNSUPPORTED, message, hint, source.where(refused[0]))
    if not given and connection.kind != "api":
        raise ProjectError(Code.BAD_SETTING, "The source does not say what to read.", hint)


def _sink(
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
