"""Connects the joints of a pipeline to their connectors. Nothing here touches a storage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from headrace.connectors import connector_class
from headrace.contract import Connector, Sink, Source, Write
from headrace.errors import Code, Diagnostics, ProjectError, located, suggest
from headrace.spec.documents import Entries
from headrace.spec.model import Catalog, Engine, Pipeline, SinkJoint, SourceJoint
from headrace.sql.native import embeddable_filter, embeddable_query

ENGINE_TYPES = ("duckdb", "spark", "pyspark")


@dataclass
class Storage:
    connectors: dict[str, Connector] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    locations: dict[str, str] = field(default_factory=dict)
    """Of each source and sink."""
    ignored_by_sinks: dict[str, Mapping[str, str]] = field(default_factory=dict)

    def sink(self, joint: SinkJoint, write: Write | None = None) -> Sink:
        with located(joint.place):
            return self.connectors[joint.catalog].sink(joint.table, write or joint.write)


def connect_storage(pipeline: Pipeline, engine: Engine, problems: Diagnostics) -> Storage:
    storage = Storage()
    joints = [joint for joint in pipeline.joints.values() if isinstance(joint, SourceJoint | SinkJoint)]
    used = {joint.catalog for joint in joints}
    for catalog in pipeline.catalogs.values():
        found = Diagnostics(catalog.unset)
        if not found:
            with found.collect(catalog.place):
                storage.connectors[catalog.name] = _connector(catalog, pipeline)
        # What this machine lacks is no obstacle while no joint needs it.
        lacking = (Code.MISSING_VARIABLE, Code.MISSING_EXTRA)
        found[:] = (d.as_warning() if d.code in lacking and catalog.name not in used else d for d in found)
        problems += (problem for problem in found if problem not in problems)
    for joint in joints:
        with problems.collect(joint.place):
            if joint.catalog not in pipeline.catalogs and joint.catalog not in pipeline.broken:
                hint = suggest(joint.catalog, pipeline.catalogs)
                raise ProjectError(
                    Code.UNKNOWN_NAME, f"There is no catalog '{joint.catalog}'.", hint, joint.where("catalog")
                )
            if engine.catalogs is not None and joint.catalog not in (*engine.catalogs, *pipeline.broken):
                message = f"The engine '{engine.name}' does not list the catalog '{joint.catalog}'."
                raise ProjectError(
                    Code.BAD_SETTING, message, "Add it to the engine's 'catalogs'.", joint.where("catalog")
                )
            if joint.catalog not in storage.connectors:
                continue
            if isinstance(joint, SinkJoint):
                with storage.sink(joint) as sink:
                    storage.locations[joint.name] = sink.location
                    storage.ignored_by_sinks[joint.name] = sink.ignored_options()
            else:
                storage.sources[joint.name] = _source(joint, storage.connectors[joint.catalog])
                storage.locations[joint.name] = storage.sources[joint.name].location
    return storage


def _connector(catalog: Catalog, pipeline: Pipeline) -> Connector:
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


def choose_engine(pipeline: Pipeline, wanted: str | None, problems: Diagnostics) -> Engine:
    """`wanted` is the name of an engine of the profile, or a type."""
    engines = [*pipeline.engines, *(Engine(kind, kind) for kind in ENGINE_TYPES)]
    own = (e for e in pipeline.engines if wanted in (None, e.name) or _kind(wanted) == _kind(e.type))
    matches = sorted(own, key=lambda e: wanted not in (None, e.name)) or [e for e in engines if wanted == e.name]
    if not matches:
        hint = suggest(wanted or "", (engine.name for engine in engines))
        raise ProjectError(Code.UNKNOWN_NAME, f"There is no engine '{wanted}'.", hint)
    engine = matches[0]
    if engine.type not in ENGINE_TYPES:
        message = f"Engines of the type '{engine.type}' are not supported."
        problems.error(Code.UNSUPPORTED, message, suggest(engine.type, ENGINE_TYPES), engine.place)
    for key in engine.options.keys() - {"memory_limit"} if engine.type == "duckdb" else ():
        problems.error(Code.UNKNOWN_KEY, f"'{key}' is not a key of a duckdb engine.", "Remove it.", engine.place)
    engine = replace(engine, type=_kind(engine.type) or "")
    for joint in pipeline.joints.values():
        if joint.engine not in (None, engine.name) and _kind(joint.engine) != engine.type:
            message = f"'{joint.name}' asks for the engine '{joint.engine}', but the run's engine is '{engine.name}'."
            problems.error(Code.BAD_SETTING, message, "Remove 'engine', or run with --engine.", joint.where("engine"))
    return engine


def _kind(name: str | None) -> str | None:
    return "spark" if name == "pyspark" else name
