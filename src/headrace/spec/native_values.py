"""The last step for variables, which needs the catalogs of all joints, those of replications too."""

from dataclasses import replace

from headrace.errors import Diagnostics
from headrace.spec.model import Pipeline, SinkJoint, SourceJoint
from headrace.spec.placeholders import PLACEHOLDER, leaves_its_part, names_in
from headrace.spec.variables import Variables
from headrace.sql.constants import DIALECTS


def with_native_values(pipeline: Pipeline) -> Pipeline:
    """Finish what depends on the type of a joint's catalog: SQL in a database's dialect, and the dots in a name."""
    problems, joints, variables = Diagnostics(pipeline.diagnostics), dict(pipeline.joints), pipeline.variables
    for name, joint in pipeline.joints.items():
        if not isinstance(joint, SourceJoint | SinkJoint) or joint.catalog not in pipeline.catalogs:
            continue
        kind, written = pipeline.catalogs[joint.catalog].type, joint.settings.written.get("table")
        with problems.collect(joint.where("table")):
            if kind in (*DIALECTS, "iceberg") and written and not PLACEHOLDER.fullmatch(written):
                for used in names_in(written, variables):
                    if "." in variables.declared[used].texts[0]:
                        raise leaves_its_part(used)
        if isinstance(joint, SourceJoint):
            with problems.collect():
                joints[name] = _in_its_dialect(joint, kind, variables)
    return replace(pipeline, joints=joints, diagnostics=tuple(problems))


def _in_its_dialect(joint: SourceJoint, dialect: str, variables: Variables) -> SourceJoint:
    table, native = joint.table, joint.native_filter
    if table.query:
        table = replace(table, query=variables.in_sql(table.query, joint.where("query"), dialect))
    if native:
        native = replace(native, sql=variables.in_sql(native.sql, native.place, dialect))
    return replace(joint, table=table, native_filter=native)
