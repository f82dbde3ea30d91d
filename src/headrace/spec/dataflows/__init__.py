"""Loads dataflows: connections, and dataflows of a source, its transforms and a destination each."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from headrace.errors import Code, Diagnostic, Diagnostics, Place, ProjectError
from headrace.options import parse_options
from headrace.spec.column_names import ShapingKeys
from headrace.spec.dataflows.connection_keys import read_connection
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.dataflows.context import Context
from headrace.spec.dataflows.flows import FlowKeys, build_flow
from headrace.spec.dataflows.followers import Followers
from headrace.spec.dataflows.home import Home
from headrace.spec.dataflows.spellings import respell
from headrace.spec.dataflows.substitution import flow_with_values
from headrace.spec.dataflows.table_hints import TableHints
from headrace.spec.documents import Entries, read_mapping
from headrace.spec.keys import mappings
from headrace.spec.model import Catalog, Joint, Pipeline
from headrace.spec.variables import Variables
from headrace.sql.quoting import fold

SECTIONS = ("connections", "dataflows", "schema_hints")

_UNREAD = dict.fromkeys((".xlsx", ".xls"), "an Excel workbook") | dict.fromkeys((".db", ".sqlite"), "a database")


class FileKeys(ShapingKeys, frozen=True, kw_only=True):
    connections: list[Any] | None = None
    dataflows: list[Any] | None = None
    schema_hints: list[Any] | None = None
    description: str | None = None
    vars: Any = None
    schema: Any = msgspec.field(default=None, name="$schema")
    extensions: Any = None


def load_dataflow_file(path: Path, given: Mapping[str, object]) -> Pipeline:
    problems = Diagnostics()
    document = Entries(Place(path.name, 1))
    with problems.collect(document.place):
        check_format(path)
        document = read_mapping(path, document.place)
        check_document(document)
        if "dataflows" not in document:
            hint = "Add 'dataflows'. For a DataCoolie project, give --project its folder."
            raise ProjectError(Code.BAD_SETTING, "'dataflows' is missing from a dataflow file.", hint)
    return load_dataflows(document, Home.of_file(path), given, problems)


def check_format(path: Path) -> None:
    """Raise for a kind of file in which DataCoolie keeps metadata, and that Headrace does not read."""
    if kind := _UNREAD.get(path.suffix.lower()):
        hint = "Make a JSON or YAML file of it. 'dc metadata convert' does that for a workbook."
        raise ProjectError(Code.UNSUPPORTED, f"Headrace lacks metadata in {kind}.", hint)


def check_document(document: Entries) -> None:
    parse_options(FileKeys, document, "a dataflow file", document.where)


def load_dataflows(document: Entries, home: Home, given: Mapping[str, object], problems: Diagnostics) -> Pipeline:
    """Make the pipeline of a document. `problems` are those that reading it has met."""
    respell(document, problems)
    variables = Variables().under(document.get("vars"), document.where("vars"), problems).overridden(given, problems)

    connections: dict[str, NamedConnection | None] = {}
    names: dict[str, str] = {}
    inactive = set()
    for name, entries in _named(document, "connections", "connection", variables, problems):
        connections[name], names[name] = None, name
        if entries is not None:
            names.setdefault(entries.spellings.get("connection_id", name), name)
            with problems.collect(entries.place):
                connections[name] = read_connection(entries, home.root, problems)
                if connections[name] is None:
                    inactive.add(name)
    hints = TableHints(document.get("schema_hints"), names, problems)
    followers = Followers(document.get("dataflows"), connections)
    context = Context(connections, variables, hints, followers, home, document.only(*ShapingKeys.__struct_fields__))

    joints: dict[str, Joint] = {}
    catalogs: dict[str, Catalog] = {}
    groups: dict[str, tuple[str, ...]] = {}
    refused: dict[str, Diagnostic] = {}
    unbuilt: dict[str, Callable[[], Pipeline | None]] = {}
    broken, used = set(), set()
    for name, entries in _named(document, "dataflows", "dataflow", variables, problems):
        if entries is None:
            broken.add(name)
            continue
        entries.keep_spelling("stage", "description", "tags", "dataflow_id", "workspace_id")
        flow = None
        with problems.collect(entries.place):
            keys = parse_options(FlowKeys, entries, "a dataflow", entries.where)
            ends = {str(end.get("connection_name")) for end in (keys.source, keys.destination)}
            used |= ends
            is_active = keys.is_active and ends.isdisjoint(inactive)
            for group in filter(None, (name, keys.stage)):
                groups[group] = groups.get(group, ()) + ((name,) if is_active else ())
            flow = build_flow(name, entries, keys, context) if is_active else None
        if flow:
            problems += flow.diagnostics
            joints |= flow.joints
            catalogs |= flow.catalogs
            refused |= flow.refused
            unbuilt |= flow.unbuilt
        elif groups.get(name) != ():
            broken.add(name)
    for connection in connections.values():
        if connection and connection.name not in used:
            with problems.collect(connection.configure.place):
                problems += connection.check()
    groups = {group: tuple(name for name in names if name in joints) for group, names in groups.items()}
    # A mistake in a connection is met by each dataflow that uses it.
    found = tuple(dict.fromkeys(problems))
    whole = {name: connection.catalog for name, connection in connections.items() if connection}
    return Pipeline(
        home.root,
        catalogs,
        joints,
        diagnostics=found,
        broken=frozenset(broken),
        refused=refused,
        unbuilt=unbuilt,
        groups=groups,
        connections=whole,
        chains=True,
        variables=variables,
    )


def _named(
    document: Entries, key: str, what: str, variables: Variables, problems: Diagnostics
) -> list[tuple[str, Entries | None]]:
    """Return each name with its keys. They are None where a variable is at fault, unless they are switched off."""
    found: dict[str, tuple[str, Entries | None]] = {}
    for written in mappings(document.get(key), f"A {what}", problems):
        entries, is_sound = written, written.get("is_active") is False
        with (Diagnostics() if is_sound else problems).collect(written.place):
            entries, is_sound = flow_with_values(written, variables, problems), True
        with problems.collect(entries.place):
            entries.keep_spelling("name")
            name = entries.get("name")
            if not isinstance(name, str) or not name or name.startswith("__") or "\0" in name:
                hint = "Give it a 'name' that does not start with two underscores."
                raise ProjectError(Code.BAD_SETTING, f"A {what} needs a name.", hint)
            if fold(name) in found:
                raise ProjectError(Code.DUPLICATE_NAME, f"The {what} '{name}' is there twice.", "Rename one.")
            found[fold(name)] = name, entries if is_sound else None
    return list(found.values())
