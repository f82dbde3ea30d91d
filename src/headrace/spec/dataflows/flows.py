"""One dataflow as joints: a source, one for each transform, and a sink that has the dataflow's name."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from headrace.errors import Code, Diagnostic, Diagnostics, tuning_notice, warning
from headrace.options import Options, parse_options
from headrace.spec.column_names import read_shaping
from headrace.spec.dataflows.context import Context
from headrace.spec.dataflows.deduplication import Deduplication
from headrace.spec.dataflows.destinations import DestinationKeys, build_sink
from headrace.spec.dataflows.hint_types import TypeSystem
from headrace.spec.dataflows.home import Home
from headrace.spec.dataflows.projection import projection
from headrace.spec.dataflows.queries import query_joints
from headrace.spec.dataflows.sources import FlowSourceKeys, build_rejects, build_source, ignored_in_source, late_hints
from headrace.spec.dataflows.text_types import text_types
from headrace.spec.dataflows.transforms import read_transforms
from headrace.spec.dataflows.windows import read_window
from headrace.spec.documents import Entries, as_mapping, listed
from headrace.spec.keys import check_known, read_tags
from headrace.spec.model import Joint, Pipeline, SqlJoint, Text
from headrace.spec.rejects import ON_BAD_ROW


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
        window = read_window(source, destination, problems)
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
    watermarks = listed(reads.watermark_columns)
    if reader.kind == "file":
        transforms = transforms.keeping([*window, *context.followers.of(destination)])
    transforms = replace(transforms, text_types=text_types(reader, source))
    deduplication = Deduplication(transforms, watermarks, destination)
    with problems.collect():
        transforms.check_masks(listed(writes.merge_keys))
    with problems.collect(source.place):
        first, from_catalog = build_source(name, source, reads, reader, deduplication, context, problems)
    with problems.collect(destination.place):
        last, to_catalog = build_sink(name, destination, writes, writer, transforms, window, problems)
    with problems.collect(source.where(ON_BAD_ROW)):
        rejects, for_rejects = build_rejects(name, source, connections)
    problems.raise_errors()

    first = replace(first, rejects=rejects)
    first_read = replace(first, watermark=None) if last.mirror else first
    is_computed = reader.kind == "lakehouse" and reads.query
    joints: list[Joint] = query_joints(first_read, reader, context.variables) if is_computed else [first_read]
    for number, step in enumerate(transforms.steps(*deduplication.steps()), 1):
        own = f"__{name}.{number}"
        query, expand = step.over(joints[-1].name)
        joint = SqlJoint(name=own, place=query.place, settings=transform, part_of=name, query=query, expand=expand)
        joints.append(joint)
    query, expand = projection(transforms, deduplication.order).over(joints[-1].name)
    turn = None if keys.group_number is None else (keys.group_number, keys.execution_order or 0)
    joints.append(replace(last, query=query, expand=expand, tags=read_tags(entries), turn=turn))
    warnings = [*problems, *ignored_in_source(name, source, reader), *_ignored_in_flow(entries, keys)]
    warnings += (*transforms.warnings, *deduplication.warnings(name, last.write.keys))
    if last.mirror and watermarks and deduplication.order != watermarks:
        message = f"'watermark_columns' has no effect on '{name}': a mirror finds its changes without one."
        warnings.append(warning(Code.NO_EFFECT, message, "Remove it.", source.where("watermark_columns")))
    warnings += late_hints(reader, transforms, watermarks)
    if reader.kind != "lakehouse":  # Its table may have the audit columns already.
        warnings += context.followers.warnings(name, destination, transforms)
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
