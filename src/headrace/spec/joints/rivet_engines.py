"""Gives Rivet's engines and their options a meaning. A run has one engine, whichever its joints name."""

from dataclasses import replace

from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, tuning_notice, warning
from headrace.spec.documents import Entries, listed
from headrace.spec.joints.rivet_catalogs import renamed
from headrace.spec.model import CheckJoint, Engine, Pipeline

_TUNING = {
    "duckdb": ("concurrency_limit", "temp_directory", "extensions"),
    "spark": ("concurrency_limit", "spark_home"),
}
_ON_DUCKDB = {"polars": "Polars", "postgres": "PostgreSQL"}
OWN_TYPES = ("duckdb", "spark", "pyspark")
"""The options of other engines are not read."""
_USABLE = (*OWN_TYPES, *_ON_DUCKDB)


def in_own_options(engine: Engine, options: Entries, problems: Diagnostics) -> Engine:
    """Return a DuckDB or Spark engine with Headrace's options."""
    kind = "spark" if engine.type == "pyspark" else engine.type
    tuning = [key for key in _TUNING.get(kind, ()) if key in options]
    problems += (tuning_notice(key, options.where(key)) for key in tuning)
    options = options.without(*tuning)
    return replace(engine, options=_of_spark(options) if kind == "spark" else options)


def _of_spark(options: Entries) -> Entries:
    own = renamed(options.without("app_name", "packages"), {"config": "conf", "connect_url": "remote"})
    if options.get("connect_url"):
        own.pop("master", None)  # Rivet's is then unused.
    packages = options.get("packages")
    if not isinstance(packages, str | list | None):
        raise ProjectError(Code.BAD_SETTING, "'packages' must be a list.", "Correct it.", options.where("packages"))
    named = {"spark.app.name": options.get("app_name"), "spark.jars.packages": ",".join(map(str, listed(packages)))}
    if (given := {key: value for key, value in named.items() if value}) and isinstance(own.get("conf", {}), dict):
        own["conf"] = given | own.get("conf", {})
    return own


def with_one_engine(pipeline: Pipeline, problems: Diagnostics) -> Pipeline:
    """Report each joint that names another engine than the default, and refuse it if DuckDB cannot stand in."""
    default, by_name = pipeline.engines[0], {engine.name: engine for engine in pipeline.engines}
    joints = [joint for joint in pipeline.joints.values() if not isinstance(joint, CheckJoint)]
    chosen = {joint.name: by_name.get(str(joint.engine), default) for joint in joints}
    # With no usable engine the command fails as a whole, unless it is given one.
    first = next((engine for engine in (default, *chosen.values()) if engine.type in _USABLE), default)
    refused = {}
    for joint in joints:
        if (engine := chosen[joint.name]) is first:
            continue
        if engine.type not in _USABLE:
            refused[joint.name] = _missing(engine)
        elif engine.type in _ON_DUCKDB:
            on_duckdb(engine, problems)
        else:
            problems.append(tuning_notice("engine", joint.where("engine")))
    engines = (first, *(engine for engine in pipeline.engines if engine is not first))
    return replace(pipeline, engines=engines, refused={**pipeline.refused, **refused})


def on_duckdb(engine: Engine, problems: Diagnostics) -> Engine:
    """Put DuckDB in the place of Polars or PostgreSQL, with a warning. Any other engine stays as it is."""
    if (name := _ON_DUCKDB.get(engine.type)) is None:
        return engine
    message = (
        f"Headrace has no {name} engine, so the SQL of '{engine.name}' has DuckDB's meaning, which may differ in "
        "casts, division and NULLs. The engine's options have no effect."
    )
    found = warning(Code.UNLIKE_PEER, message, "Compare the rows once, and give it type: duckdb.", engine.place)
    if found not in problems:
        problems.append(found)
    return replace(engine, type="duckdb", options={})


def _missing(engine: Engine) -> Diagnostic:
    message = f"The engine '{engine.name}' is of the type {engine.type}, which Headrace lacks."
    return Diagnostic(Code.UNSUPPORTED, message, "Give the joint an engine of the type duckdb or spark.")
