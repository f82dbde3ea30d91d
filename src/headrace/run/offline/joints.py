"""Makes the joints that a test needs and a loaded project lacks, with no look at a storage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace

from headrace.errors import Place
from headrace.spec.joints.replications import expand
from headrace.spec.keys import entries_at
from headrace.spec.model import Joint, Pipeline, SinkJoint, SourceJoint, SqlJoint
from headrace.sql.quoting import fold
from headrace.sql.selection import Selection, Star
from headrace.tables import ListedTable, TableRef


def plain_source(name: str, catalog: str, place: Place, options: Mapping[str, object] = {}) -> SourceJoint:
    """Return a source of all rows and columns of a catalog that is one table."""
    table, selection = TableRef(options=options), Selection((Star(place),))
    return SourceJoint(
        name=name, place=place, settings=entries_at(place), catalog=catalog, table=table, selection=selection
    )


def computed(joint: Joint) -> Joint:
    """Return a joint with no storage and no engine of its own. A sink is its query."""
    joint = replace(joint, settings=joint.settings.without("engine"))
    if isinstance(joint, SinkJoint):
        return SqlJoint(**{found.name: getattr(joint, found.name) for found in fields(SqlJoint)})
    return joint


def with_all_joints(pipeline: Pipeline, names: Sequence[str]) -> Pipeline:
    """Add the joints for the replicated tables and the refused dataflows among `names`. Audits become checks."""
    joints, catalogs = dict(pipeline.joints), dict(pipeline.catalogs)
    for replication in pipeline.replications:
        if tables := tuple(dict.fromkeys(_tables(replication.name or "", names))):
            each = tuple(entry for entry in replication.each if any(map(entry[0].matches, tables)))
            own = replace(replication, listed=tables, tables=(), exclude=(), each=each)
            joints |= {joint.name: joint for joint in expand(own, to_paths=False)}
    for name, build in pipeline.unbuilt.items():
        if fold(name) in map(fold, names) and (flow := build()):
            joints |= flow.joints
            catalogs |= flow.catalogs
    joints |= {check.name: check for sink in joints.values() if isinstance(sink, SinkJoint) for check in sink.audits}
    return replace(pipeline, joints=joints, catalogs=catalogs)


def _tables(replication: str, names: Sequence[str]) -> Iterator[ListedTable]:
    """Yield the table `orders` for the name `shop.orders`."""
    for owner, _, table in (name.removesuffix(":sink").partition(".") for name in names):
        if table and fold(owner) == fold(replication):
            yield ListedTable(table, table)
