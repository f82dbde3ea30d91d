"""Pushes the rows and columns that the targets need down through the joints, to the table of each source.

For each SQL joint DuckDB itself says which columns of its inputs it computes with. Should that ever miss one, the run
fails: a column that is not read raises an error when it is used.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from headrace.classes import dataclass
from headrace.contract.engine import Binder
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.plan.requirements import BlockedFilters, ScanRequirements, carried
from headrace.plan.rules import RULES
from headrace.plan.rules.sharing import merged
from headrace.plan.sources import ResolvedSource
from headrace.spec.model import CheckJoint
from headrace.sql.column_refs import ColumnRef, Origin, closure
from headrace.sql.predicates import Opaque
from headrace.sql.quoting import quote_names
from headrace.sql.relations import Read, Subplan, TableScan

MOST_CONDITIONS = 100
"""How many conditions travel from one joint to the next. It keeps the work linear in the length of a chain."""


@dataclass(frozen=True)
class PushdownResult:
    """What pushdown found: the requirements on each source, the columns in use, and the filters left behind."""

    requirements: Mapping[str, ScanRequirements]
    outputs: Mapping[str, list[str] | None]
    """By joint, the outputs that something uses; None where their names are not known."""
    live: Mapping[str, set[ColumnRef]]
    """By source, the columns whose values matter, not counting those that only its own filter needs."""
    blocked: BlockedFilters


def push_down(compiled: Compiled, binder: Binder, targets: Mapping[str, ScanRequirements]) -> PushdownResult:
    joints = compiled.ancestry(targets)
    blocked = BlockedFilters()
    requirements: dict[str, ScanRequirements] = {}
    asked: dict[Subplan, list[ScanRequirements]] = defaultdict(list)
    for name, required in targets.items():
        asked[compiled.joints[name].query.result].append(required)
    relations: list[Subplan] = []
    for joint in joints:
        if isinstance(joint.joint, CheckJoint):
            for read in joint.query.reads():
                asked[read.target].append(ScanRequirements())
        else:
            relations += joint.query.relations

    for relation in reversed(relations):
        pending = [(relation.step, merged(asked[relation], blocked))]
        while pending:
            step, required = pending.pop()
            if isinstance(step, TableScan):
                requirements[step.source] = carried(required, lambda ref: ref, blocked)
            elif isinstance(step, Read):
                asked[step.target].append(_through_read(step, required, blocked))
            elif rule := RULES.get(type(step)):
                pending += zip(step.inputs, rule(step, required, blocked), strict=True)

    conditions = (condition for found in requirements.values() for condition in found.conditions)
    outputs = live_outputs(compiled, binder, targets, (atom.keys for c in conditions for atom in c.dynamic_filters))
    live = {name: live_refs(source, outputs[name]) for name in outputs if (source := compiled.joints[name].source)}
    return PushdownResult(requirements, outputs, live, blocked)


def _through_read(read: Read, required: ScanRequirements, blocked: BlockedFilters) -> ScanRequirements:
    if len(required.conditions) > MOST_CONDITIONS:
        blocked.note_all(required.conditions[MOST_CONDITIONS:], f"{MOST_CONDITIONS} other filters are nearer")
        required = ScanRequirements(required.conditions[:MOST_CONDITIONS], required.distinct)

    def theirs(ref: ColumnRef) -> ColumnRef | Opaque:
        if ref in read.refs:
            return ref.needs[0]
        return ref if ref.computed else Opaque("it also tests a column of another table")

    return carried(required, theirs, blocked)


def live_outputs(
    compiled: Compiled, binder: Binder, targets: Iterable[str], keys: Iterable[Origin]
) -> dict[str, list[str] | None]:
    """Return the outputs that something uses, in order, for each joint that `targets` need.

    None stands for all, where their names are not known. `keys` are the outputs that may filter another read.
    """
    targets = set(targets)
    names = compiled.graph.ancestry(targets)
    used = {(origin.source, origin.column) for origin in keys}
    live: dict[str, list[str] | None] = {}
    for name in reversed(names):
        joint = compiled.joints[name]
        # A check that shows its failing rows shows just the columns that are read anyway.
        is_whole = name in targets and not (isinstance(joint.joint, CheckJoint) and joint.joint.shows_input)
        outputs = [column.name for column in joint.columns or () if is_whole or (name, column.name) in used]
        live[name] = None if joint.columns is None else outputs
        inputs = {(other, column.name) for other in joint.upstream for column in compiled.joints[other].columns or ()}
        is_plain = not inputs or _plainly_uses_all(joint, outputs, len(inputs))
        found = None if is_plain else columns_used(compiled, binder, joint, outputs)
        used |= inputs if found is None else found
    for name in names:
        if isinstance(check := compiled.joints[name].joint, CheckJoint) and check.shows_input:
            live[name] = live[check.subject]
    return live


def columns_used(
    compiled: Compiled, binder: Binder, joint: CompiledJoint, outputs: list[str], views: Sequence[str] = ()
) -> set[tuple[str, str]] | None:
    """Return the columns of other joints that DuckDB computes `outputs` with; None if it cannot tell.

    `views` are SQL joints that run as parts of this one's statement. The columns are then those beneath them.
    """
    tables = {name: compiled.joints[name].columns or () for name in tables_read(compiled, joint, views)}
    is_typed = all(columns and all(column.type for column in columns) for columns in tables.values())
    if not is_typed or joint.sql is None or joint.columns is None:
        return None
    queries = [(name, compiled.joints[name].sql or "") for name in views]
    return binder.columns_used(f"SELECT {quote_names(outputs) or 'true'} FROM ({joint.sql}\n)", tables, queries)


def tables_read(compiled: Compiled, joint: CompiledJoint, views: Sequence[str]) -> list[str]:
    """Return the joints that `joint` reads, directly or through `views`."""
    readers = [joint, *(compiled.joints[name] for name in views)]
    return [name for reader in readers for name in reader.upstream if name not in views]


def _plainly_uses_all(joint: CompiledJoint, outputs: list[str], input_count: int) -> bool:
    """Whether the formulas of the outputs name every input column, so that asking DuckDB would gain nothing."""
    read = {ref: ref.needs[0] for step in joint.query.reads() for ref in step.columns}
    wanted = set(outputs)
    roots = (ref for name, _, ref in joint.query.result.columns if name in wanted)
    parts = closure(roots, stop=lambda ref: ref in read or ref.formula is None)
    return len(joint.query.relations) == 1 and len({read[ref] for ref in parts if ref in read}) == input_count


def live_refs(source: ResolvedSource, outputs: list[str] | None) -> set[ColumnRef]:
    """Return what a source needs for these outputs, apart from its filter, which the storage may take."""
    is_whole = outputs is None or source.joint.selection.distinct
    refs = [ref for name, ref in source.outputs if is_whole or name in (outputs or ())]
    return closure([*refs, *(key.ref for key in source.order)])
