"""A dataflow's source, as a joint and its catalog."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from headrace.date_folders import DATE_FOLDERS
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, warning
from headrace.options import Options
from headrace.spec.dataflows.backward import BACKWARD_KEYS, with_backward
from headrace.spec.dataflows.connection_keys import configuration
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.dataflows.context import Context
from headrace.spec.dataflows.dated import date_folders, folder_watermark, in_folders
from headrace.spec.dataflows.deduplication import Deduplication
from headrace.spec.dataflows.functions import function_catalog
from headrace.spec.dataflows.hints import reader_options
from headrace.spec.dataflows.io_options import drop_read_tuning
from headrace.spec.dataflows.transforms import Transforms
from headrace.spec.documents import Entries
from headrace.spec.keys import check_known, read_watermark, varied_options
from headrace.spec.mirrors import reads_log
from headrace.spec.model import Catalog, Rejects, SourceJoint, Text
from headrace.spec.rejects import on_bad_row, read_rejects
from headrace.spec.rules.secrecy import uses_in
from headrace.sql.quoting import fold
from headrace.sql.selection import Selection, Star, read_column, read_filter
from headrace.tables import TableRef

_NAMED_BY = {"database": ("table", "query"), "file": ("table",), "api": ("table",)}
_NAMED_BY["lakehouse"] = _NAMED_BY["database"]
_DETECTED = ("csv", "json", "jsonl", "excel")
"""Formats whose reader finds the types."""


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


def build_source(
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
            uses_in(Selection(items, conjuncts)), has_native_sql=bool(keys.query or (text and is_native))
        ),
        varied=varied_options(connection.configure) | varied_options(own),
    )
    return in_folders(joint, folders), catalog


def build_rejects(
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


def ignored_in_source(name: str, source: Entries, connection: NamedConnection) -> Iterator[Diagnostic]:
    if connection.kind == "database" and source.get("schema_name") and source.get("query") and not source.get("table"):
        message = f"'schema_name' has no effect on '{name}': a 'query' names its tables itself."
        yield warning(Code.NO_EFFECT, message, "Remove it.", source.where("schema_name"))


def late_hints(connection: NamedConnection, transforms: Transforms, watermarks: Sequence[str]) -> Iterator[Diagnostic]:
    """Warn of each watermark whose text does not sort as the date that its hint makes of it."""
    for typed in transforms.hints:
        sorts_wrong = typed.format and not re.match(r"%Y\W?%m\W?%d", typed.format)
        if sorts_wrong and connection.format not in _DETECTED and fold(typed.column) in map(fold, watermarks):
            message = f"The watermark '{typed.column}' is compared before its hint: as text, it would miss new rows."
            hint = "If the source holds it as text, use another column, or a 'query' that makes it a date."
            yield warning(Code.BAD_WATERMARK, message, hint, typed.place)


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
