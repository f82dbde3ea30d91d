"""Makes the joints that a test needs and a loaded project lacks, with no look at a storage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace

from headrace.contract.folders import FILE_NAME, FILE_PATH, FILE_TIME
from headrace.errors import Place
from headrace.run.audits import added_columns
from headrace.spec.joints.replications import expand
from headrace.spec.keys import entries_at
from headrace.spec.model import Joint, Pipeline, SinkJoint, SourceJoint, SqlJoint
from headrace.sql.expression import Expression
from headrace.sql.quoting import fold, quote_name
from headrace.sql.selection import Ordering, Selection, Star, read_filter
from headrace.sql.syntax import Syntax
from headrace.tables import ListedTable, TableRef

_HIDDEN = (FILE_NAME, FILE_PATH, FILE_TIME)


def plain_source(name: str, catalog: str, place: Place, options: Mapping[str, object] = {}) -> SourceJoint:
    """Return a source of all rows and columns of a catalog that is one table."""
    table, selection = TableRef(options=options), Selection((Star(place),))
    return SourceJoint(
        name=name, place=place, settings=entries_at(place), catalog=catalog, table=table, selection=selection
    )


def over_raw_rows(joint: SourceJoint, columns: Sequence[str], pipeline: Pipeline) -> SourceJoint:
    """Return a source that treats rows with these columns as a first run of `joint` does."""
    selection = joint.selection
    if native := joint.native_filter:
        conditions = read_filter(pipeline.variables.in_sql(native.sql, native.place), native.place)
        selection = replace(selection, filter=(*conditions, *selection.filter))
    if joint.watermark and selection.limit and not selection.order:
        oldest = Ordering(Expression.parse(quote_name(joint.watermark.columns[0])), False, False, joint.place)
        selection = replace(selection, order=(oldest,))
    # A column such as __file_name is there only where it is named.
    hidden = [name for name in columns if name in _HIDDEN and _reads_files(joint, pipeline)]
    items = (replace(i, exclude=(*i.exclude, *hidden)) if isinstance(i, Star) else i for i in selection.items)
    return replace(
        plain_source(joint.name, joint.name, joint.place),
        part_of=joint.part_of,
        selection=replace(selection, items=tuple(items)),
        added_columns=joint.added_columns,
        rules=joint.rules,
    )


def stated_types(joint: SourceJoint, pipeline: Pipeline) -> dict[str, str]:
    """Return the `types` of a file source, which keep a code such as 007 as text."""
    layers = (pipeline.catalogs[joint.catalog].options, joint.table.options) if _reads_files(joint, pipeline) else ()
    stated = (options.get("types") for options in layers)
    return {name: kind for types in stated if isinstance(types, dict) for name, kind in types.items()}


def _reads_files(joint: SourceJoint, pipeline: Pipeline) -> bool:
    return joint.catalog in pipeline.catalogs and pipeline.catalogs[joint.catalog].type == "filesystem"


def computed(joint: Joint) -> Joint:
    """Return a joint with no storage and no engine of its own. A sink is its query."""
    joint = replace(joint, settings=joint.settings.without("engine"))
    if isinstance(joint, SinkJoint):
        return SqlJoint(**{found.name: getattr(joint, found.name) for found in fields(SqlJoint)})
    return joint


def as_table(joint: Joint) -> Joint:
    """Give the rows of a sink with audits the columns that only its table has."""
    if not (isinstance(joint, SinkJoint) and joint.audits and (added := added_columns(joint))):
        return joint
    values = ", ".join(f"{sql} AS {quote_name(name)}" for name, sql in added.items())
    return replace(
        joint, query=replace(joint.query, sql=f"SELECT *, {values} FROM ({Syntax(joint.query.sql).body()}\n)")
    )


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
    return replace(pipeline, joints=joints | pipeline.audits, catalogs=catalogs)


def _tables(replication: str, names: Sequence[str]) -> Iterator[ListedTable]:
    """Yield the table `orders` for the name `shop.orders`."""
    for owner, _, table in (name.removesuffix(":sink").partition(".") for name in names):
        if table and fold(owner) == fold(replication):
            yield ListedTable(table, table)
