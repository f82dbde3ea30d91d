"""Connects the joints of a pipeline to their connectors, and checks their options. Nothing here touches a storage."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field

from headrace.classes import dataclass
from headrace.connectors import connector_class, runs_foreign_code
from headrace.contract import Connector, KeepsLog, PoolsConnections, SetsRowsAside, Sink, Source, Write
from headrace.errors import Code, Diagnostic, Diagnostics, Place, ProjectError, located, suggest, warning
from headrace.plan.graph import Graph
from headrace.spec.documents import Entries
from headrace.spec.model import Catalog, CheckJoint, Engine, Pipeline, SinkJoint, SourceJoint
from headrace.sql.native import embeddable_filter, embeddable_query
from headrace.tables import REQUEST_END


@dataclass
class Catalogs:
    """The connector of each catalog, and the table of each source and sink."""

    connectors: dict[str, Connector] = field(default_factory=dict)
    connection_limits: dict[str, int] = field(default_factory=dict)
    foreign_code: set[str] = field(default_factory=set)
    """The catalogs that run the user's code, or an installed connector that does not say that it is thread-safe."""
    sources: dict[str, Source] = field(default_factory=dict)
    sinks: dict[str, Sink] = field(default_factory=dict)
    """Closed sinks, which tell their location and options. `sink` makes one to use."""
    rejects: dict[str, Sink] = field(default_factory=dict)
    """The same for the tables of rejects."""
    rejects_of: dict[str, str] = field(default_factory=dict)
    """By source and check, the name of its table of rejects."""
    catalogs: dict[str, str] = field(default_factory=dict)
    """By source, sink and table of rejects, the catalog whose limit it counts against."""
    read_in_turn: set[str] = field(default_factory=set)
    """Sources that share one connection."""

    def sink(self, joint: SinkJoint, write: Write | None = None) -> Sink:
        with located(joint.place):
            return self.connectors[joint.catalog].sink(joint.table, write or joint.write)

    def location(self, name: str) -> str | None:
        """Return where a source or sink is; None for another joint."""
        table = self.sources.get(name) or self.sinks.get(name)
        return table.location if table else None

    def kin(self, joint: SourceJoint | SinkJoint) -> str:
        """Return what is equal for the joints that reach their storage alike, so that one can ask for all."""
        return repr((self.catalogs[joint.name], dict(joint.table.options)))

    def writers_beside(self, name: str) -> list[str]:
        """Return the other sinks that write the table of a sink."""
        location = self.location(name)
        return [other for other, sink in self.sinks.items() if sink.location == location and other != name]

    def connections_for(self, joints: Iterable[str]) -> dict[str, int]:
        """Return the connections that these joints hold together, by catalog: one each, up to its limit."""
        counts = Counter(self.catalogs[name] for name in self._tables(joints))
        return {name: min(count, self.connection_limits.get(name, count)) for name, count in counts.items()}

    def over_limit(self, joints: Iterable[str]) -> set[str]:
        """Return the joints whose rows must wait on disk, as there is no connection for each of them.

        Those are all sources of such a catalog, which are then read one by one, and its sinks past the limit.
        """
        by_catalog: dict[str, list[str]] = {}
        for name in self._tables(joints):
            by_catalog.setdefault(self.catalogs[name], []).append(name)
        found: set[str] = set()
        for catalog, names in by_catalog.items():
            if len(sharing := self.read_in_turn.intersection(names)) > 1:
                found |= sharing
            if len(names) > (limit := self.connection_limits.get(catalog, len(names))):
                sinks = [name for name in names if name in self.sinks]
                # One connection stays free for the calls that hold none.
                found |= set(names) - set(sinks[: limit - 1])
        return found

    def _tables(self, joints: Iterable[str]) -> list[str]:
        """Return the sources and sinks among `joints`, and their tables of rejects."""
        return [table for name in joints for table in (name, self.rejects_of.get(name)) if table in self.catalogs]


def connect_catalogs(pipeline: Pipeline, engine: Engine, problems: Diagnostics) -> Catalogs:
    """Make the connectors, sources and sinks of a pipeline. What is wrong with them goes to `problems`."""
    storage = Catalogs()
    joints = [joint for joint in pipeline.joints.values() if isinstance(joint, SourceJoint | SinkJoint)]
    rejecting = [joint for joint in pipeline.joints.values() if isinstance(joint, SourceJoint | CheckJoint)]
    rejects = {joint.name: joint.rejects.table for joint in rejecting if joint.rejects}
    joints += rejects.values()
    used = {joint.catalog for joint in joints}
    pools: dict[str, str] = {}
    owners: dict[str, str] = {}
    for catalog in pipeline.catalogs.values():
        found = Diagnostics([catalog.missing] if catalog.missing else catalog.unset)
        if not found:
            with found.collect(catalog.place):
                connector = connector_for(catalog, pipeline)
                if isinstance(connector, PoolsConnections):
                    # Each dataflow has its own copy of a connection. Equal ones share their connections and limit.
                    owners[catalog.name] = owner = pools.setdefault(
                        f"{catalog.type} {dict(catalog.options)}", catalog.name
                    )
                    storage.connection_limits[owner] = connector.max_connections
                    connector = storage.connectors.get(owner, connector)
                elif runs_foreign_code(catalog.type):
                    storage.foreign_code.add(catalog.name)
                storage.connectors[catalog.name] = connector
        # What this machine lacks is no obstacle while no joint needs it.
        lacking = [Code.MISSING_VARIABLE, Code.MISSING_EXTRA]
        if catalog.missing:
            lacking.append(catalog.missing.code)
        found[:] = (d.as_warning() if d.code in lacking and catalog.name not in used else d for d in found)
        problems += (problem for problem in found if problem not in problems)
    named = [joint.engine for joint in pipeline.joints.values()]
    engines = [engine, *(other for other in pipeline.engines if other.name in named)]
    for joint in joints:
        with problems.collect(joint.place):
            if joint.catalog not in pipeline.catalogs and joint.catalog not in pipeline.broken:
                hint = suggest(joint.catalog, pipeline.catalogs)
                raise ProjectError(
                    Code.UNKNOWN_NAME, f"There is no catalog '{joint.catalog}'.", hint, joint.where("catalog")
                )
            if not any(own.catalogs is None or joint.catalog in (*own.catalogs, *pipeline.broken) for own in engines):
                message = f"The engine '{engine.name}' does not list the catalog '{joint.catalog}'."
                raise ProjectError(
                    Code.BAD_SETTING, message, "Add it to the engine's 'catalogs'.", joint.where("catalog")
                )
            if joint.catalog not in storage.connectors:
                continue
            if isinstance(joint, SinkJoint) and pipeline.catalogs[joint.catalog].read_only:
                message = f"'{joint.label}' writes to the catalog '{joint.catalog}', which is read_only."
                hint = "Write to another catalog, or remove 'read_only'."
                raise ProjectError(Code.BAD_SETTING, message, hint, joint.where("catalog"))
            if isinstance(joint, SinkJoint):
                with storage.sink(joint) as sink:
                    (storage.sinks if joint.name in pipeline.joints else storage.rejects)[joint.name] = sink
            else:
                storage.sources[joint.name] = _source(joint, storage.connectors[joint.catalog])
            storage.catalogs[joint.name] = owners.get(joint.catalog, joint.catalog)
    for name, table in rejects.items():
        source = storage.sources.get(name)
        if table.name in storage.rejects and (source is None or isinstance(source, SetsRowsAside)):
            storage.rejects_of[name] = table.name
            if source:
                source.set_rows_aside()
    return storage


def connector_for(catalog: Catalog, pipeline: Pipeline) -> Connector:
    """Make the connector of a catalog."""
    if catalog.missing:
        raise ProjectError.of([catalog.missing])
    try:
        return connector_class(catalog.type)(catalog.options, pipeline.root)
    except ProjectError as error:
        if not isinstance(options := catalog.options, Entries):
            raise
        # A message about one option starts with its name.
        raise ProjectError.of(
            d.at(options.where(d.message[1:].partition("'")[0])) for d in error.diagnostics
        ) from error


def _source(joint: SourceJoint, connector: Connector) -> Source:
    source = connector.source(joint.table)
    if joint.table.query is not None and source.dialect:
        with located(joint.where("query")):
            embeddable_query(joint.table.query, source.dialect)
    if native := joint.native_filter:
        if source.dialect is None:
            message = f"The catalog '{joint.catalog}' is not a database, so it takes no native_filter."
            raise ProjectError(Code.UNSUPPORTED, message, "Use 'filter', in DuckDB SQL.", native.place)
        with located(native.place):
            embeddable_filter(native.sql, source.dialect)
    return source


def misplaced_logs(pipeline: Pipeline, graph: Graph, storage: Catalogs) -> Iterator[Diagnostic]:
    """Yield an error for each `changes: log` on a source that has no log, or whose sinks are no mirrors."""
    for name, joint in pipeline.joints.items():
        if not (isinstance(joint, SourceJoint) and joint.reads_log and name in storage.sources):
            continue
        sinks = [sink for sink in map(pipeline.joints.get, graph.descendants([name])) if isinstance(sink, SinkJoint)]
        if not isinstance(storage.connectors[joint.catalog], KeepsLog):
            kind = pipeline.catalogs[joint.catalog].type
            message = f"'changes: log' needs PostgreSQL, MySQL or MariaDB, and a {kind} catalog has no such log."
            yield Diagnostic(Code.UNSUPPORTED, message, "Remove it. A mirror needs none.", joint.where("changes"))
        elif sinks and not any(sink.mirror for sink in sinks):
            message = f"'changes: log' is for mirrors, and '{sinks[0].label}' is none."
            yield Diagnostic(Code.BAD_SETTING, message, "Make the sink a mirror, or remove it.", joint.where("changes"))


def misplaced_request_ends(pipeline: Pipeline, graph: Graph) -> Iterator[Diagnostic]:
    """Yield an error for each `__request_end` beside another mark. It cannot tell which rows that one has covered."""
    for name, joint in pipeline.joints.items():
        if isinstance(joint, SourceJoint) and joint.watermark and REQUEST_END in joint.watermark.columns:
            sinks = [sink for sink in graph.descendants([name]) if isinstance(pipeline.joints[sink], SinkJoint)]
            if len(sinks) > 1 or len(joint.watermark.columns) > 1:
                message = "A source whose mark is the end of its request has one sink, and no other watermark column."
                hint = "Declare a source for each sink, or use a column of the rows."
                yield Diagnostic(Code.BAD_WATERMARK, message, hint, joint.where("watermark_columns"))


def ignored_options(pipeline: Pipeline, storage: Catalogs) -> Iterator[Diagnostic]:
    """Yield a warning for each. An option of a catalog or a connection gets one only if all its joints ignore it."""
    shared: dict[tuple[str, Place, str], list[tuple[str, str | None]]] = {}
    for joint in pipeline.joints.values():
        if not isinstance(joint, SourceJoint | SinkJoint):
            continue
        table = storage.sources.get(joint.name) or storage.sinks.get(joint.name)
        reasons = table.ignored_options() if table else {}
        yield from _ignored_in_joint(joint, reasons)
        if isinstance(joint, SourceJoint) and joint.rejects and table and not isinstance(table, SetsRowsAside):
            why = "its storage cannot go on past a bad row; a check with severity: quarantine can"
            yield _no_effect("on_bad_row", joint.label, why, joint.where("on_bad_row"))
        if (catalog := pipeline.catalogs.get(joint.catalog)) and isinstance(options := catalog.options, Entries):
            # A catalog's `format` is only a default. Each dataflow has its own copy of its connection's options.
            for key in (key for key in options.places if key != "format"):
                option = key, options.places[key], repr(options.get(key))
                shared.setdefault(option, []).append((joint.label, reasons.get(key)))
    for (key, place, _), users in shared.items():
        label, reason = users[0]
        if reason and all(why for _, why in users):
            yield _no_effect(key, label, reason, place)


def _ignored_in_joint(joint: SourceJoint | SinkJoint, reasons: Mapping[str, str]) -> Iterator[Diagnostic]:
    if isinstance(options := joint.settings.get("options"), Entries):
        for key in (key for key in options.places if key in reasons):
            yield _no_effect(key, joint.label, reasons[key], options.places[key])
    if isinstance(joint, SinkJoint) and joint.write.partition_by and (reason := reasons.get("partition_by")):
        if "partition_columns" in joint.settings:
            yield _no_effect("partition_columns", joint.label, reason, joint.where("partition_columns"))
        else:
            yield _no_effect("partition_by", joint.label, reason, joint.where("write_strategy"))


def _no_effect(key: str, label: str, reason: str, place: Place) -> Diagnostic:
    message = f"'{key}' has no effect on '{label}': {reason}."
    return warning(Code.NO_EFFECT, message, "Remove it, or move it to where it applies.", place)
