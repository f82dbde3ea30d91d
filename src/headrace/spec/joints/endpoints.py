"""The joints of a rest_api catalog: a source that names no endpoint, and a sink, which Headrace lacks."""

from dataclasses import replace

from headrace.errors import Code, Diagnostic
from headrace.spec.model import Pipeline, SinkJoint, SourceJoint


def with_endpoints(pipeline: Pipeline) -> Pipeline:
    """Give each API source with no `table` the endpoint of its own name, and refuse each API sink."""
    apis = {name for name, catalog in pipeline.catalogs.items() if catalog.type == "rest_api"}
    joints, refused = dict(pipeline.joints), dict(pipeline.refused)
    for name, joint in pipeline.joints.items():
        if isinstance(joint, SourceJoint) and joint.catalog in apis:
            if joint.table.table is None and "endpoint" not in joint.table.options:
                joints[name] = replace(joint, table=replace(joint.table, table=joint.name))
        elif isinstance(joint, SinkJoint) and joint.catalog in apis:
            message = f"Headrace lacks writing to an API, so the catalog '{joint.catalog}' can only be read."
            refused[name] = Diagnostic(Code.UNSUPPORTED, message, "Give the sink another catalog.")
    return replace(pipeline, joints=joints, refused=refused)
