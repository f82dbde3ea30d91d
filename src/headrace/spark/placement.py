"""Decides, when a project is compiled, what runs in DuckDB on the executors, what Spark runs, and what is refused."""

import re
from collections.abc import Mapping
from functools import partial

from headrace.contract import parse_options
from headrace.contract.engine import BindError
from headrace.errors import Code, ProjectError
from headrace.plan.compile import Compiled, CompiledJoint, types_of
from headrace.run.session import Session
from headrace.spark.options import SparkOptions
from headrace.spark.sql import Refused, translate
from headrace.spec.model import SqlJoint
from headrace.sql.quoting import fold
from headrace.sql.relations import Barrier, Read, Where

_LOCAL_PATH = re.compile(r"(^| )(/|file:|sqlite:)")
_ROW_WISE_BARRIERS = ("volatile expression", "unnest")


def spark_options(session: Session) -> SparkOptions:
    engine = session.chosen_engine
    return parse_options(SparkOptions, engine.options, "a spark engine", lambda _: engine.place)


def is_row_wise(joint: CompiledJoint) -> bool:
    """Whether it gives the same rows when it is run on each part of its one input."""
    steps = joint.query.steps()
    reads = [step.target for step in steps if isinstance(step, Read)]
    is_chain = len(joint.upstream) == 1 and len(reads) == len(joint.query.relations)
    is_plain = all(
        isinstance(s, Read | Where) or (isinstance(s, Barrier) and s.kind in _ROW_WISE_BARRIERS) for s in steps
    )
    return is_chain and is_plain and all(relation in reads for relation in joint.query.relations[:-1])


def spark_sql(session: Session, compiled: Compiled, joint: CompiledJoint, views: Mapping[str, str]) -> str:
    """Translate a joint's query. `views` has Spark's name for each input."""
    assert isinstance(joint.joint, SqlJoint) and joint.sql is not None
    binder = session.binder

    def value_of(sql: str) -> str | None:
        try:
            value: str | None = binder.coerce("VARCHAR", [f"CAST(({sql}) AS VARCHAR)"])[0].as_py()
        except BindError:
            return None
        return value

    tables = {
        fold(name): (views[name], [(column.name, str(column.type)) for column in compiled.joints[name].columns or ()])
        for name in joint.upstream
    }
    try:
        if joint.columns is None:
            raise Refused("a query whose columns depend on its rows")
        return translate(joint.sql, tables, partial(types_of, binder), session.now, value_of=value_of)
    except Refused as error:
        message = f"Spark cannot run {error} with DuckDB's meaning, in '{joint.joint.label}'."
        hint = "Compute it in a source, or in a joint that works row by row: those run in DuckDB on the executors."
        raise ProjectError(Code.SPARK_REFUSED, message, hint, joint.joint.query.place.down(error.lines_down)) from error


def check_for_spark(session: Session, compiled: Compiled) -> None:
    """Add to the diagnostics each path that the executors lack, and each joint that Spark cannot run."""
    problems = compiled.diagnostics
    with problems.collect(session.chosen_engine.place):
        options = spark_options(session)
        for name in compiled.joints:
            location = session.storage.location(name) or ""
            if _LOCAL_PATH.search(location) and not (options.is_on_this_machine or options.shared_paths):
                declared = compiled.joints[name].joint
                message = f"'{declared.label}' is at the local path {location}, but Spark runs at {options.url}."
                hint = "Use s3:// or a server. If every executor has this path, give the engine shared_paths: true."
                problems.error(Code.SPARK_REFUSED, message, hint, declared.place)
    for name, joint in compiled.joints.items():
        with problems.collect(joint.joint.place):
            if joint.sql is None:
                message = f"The Python joint '{name}' needs all its rows in one process."
                raise ProjectError(Code.SPARK_REFUSED, message, "Run it with the DuckDB engine.")
            is_typed = all(column.type for other in joint.upstream for column in compiled.joints[other].columns or ())
            is_known = is_typed and all(compiled.joints[other].columns is not None for other in joint.upstream)
            if is_known and not joint.source and not is_row_wise(joint):
                spark_sql(session, compiled, joint, dict.fromkeys(joint.upstream, "t"))
