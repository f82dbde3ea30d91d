"""The types of engine, and the choice of one for a command."""

from dataclasses import replace

from headrace.errors import Code, Diagnostics, ProjectError, suggest
from headrace.spec.joints.rivet_engines import on_duckdb
from headrace.spec.model import Engine, Pipeline

LOCAL = "duckdb"
EXECUTIONS = {LOCAL: "headrace.run.local:LocalExecution", "spark": "headrace.spark.execution:SparkExecution"}
"""The subclass of `Execution` for each type. It is imported when it is used, and the type names its extra."""
_MOST_THREADS = 1024
_ALIASES = {"pyspark": "spark"}


def choose_engine(pipeline: Pipeline, wanted: str | None, problems: Diagnostics) -> Engine:
    """Return the engine that `wanted` names, by its name in the profile or by its type."""
    types = [*EXECUTIONS, *_ALIASES]
    matches = [engine for engine in pipeline.engines if wanted in (None, engine.name)]
    matches += (engine for engine in pipeline.engines if _type(engine.type) == _type(wanted or ""))
    matches += (Engine(name, name) for name in types if name == wanted)
    if not matches:
        hint = suggest(wanted or "", [*(engine.name for engine in pipeline.engines), *types])
        raise ProjectError(Code.UNKNOWN_NAME, f"There is no engine '{wanted}'.", hint)
    engine = on_duckdb(replace(matches[0], type=_type(matches[0].type)), problems)
    if engine.type not in EXECUTIONS:
        message = f"Engines of the type '{engine.type}' are not supported."
        problems.error(
            Code.UNSUPPORTED, message, f"{suggest(engine.type, types)} Or run with --engine duckdb.", engine.place
        )
    if engine.type == LOCAL:
        for key in engine.options.keys() - {"memory_limit", "threads"}:
            problems.error(Code.UNKNOWN_KEY, f"'{key}' is not a key of a duckdb engine.", "Remove it.", engine.place)
        if engine.options.get("threads") is not None and not threads_of(engine):
            message = f"'threads' must be a whole number from 1 to {_MOST_THREADS}."
            problems.error(Code.BAD_SETTING, message, "Correct it.", engine.place)
    names = [other.name for other in pipeline.engines]
    for joint in pipeline.joints.values():
        if joint.engine and joint.engine not in names and _type(joint.engine) != engine.type:
            message = f"'{joint.label}' asks for the engine '{joint.engine}', which the profile does not have."
            problems.error(Code.BAD_SETTING, message, suggest(joint.engine, names), joint.where("engine"))
    return engine


def threads_of(engine: Engine) -> int | None:
    """Return the `threads` of a DuckDB engine, if it has a valid number."""
    text = str(engine.options.get("threads"))
    return int(text) if text.isascii() and text.isdigit() and 0 < int(text) <= _MOST_THREADS else None


def _type(name: str) -> str:
    return _ALIASES.get(name, name)
