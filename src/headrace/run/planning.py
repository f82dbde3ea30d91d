"""Plans the reads for targets that share their sources: what each source is asked, and who waits for whose keys."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from headrace.classes import dataclass
from headrace.contract import Pushdown, Source, is_hidden
from headrace.errors import located
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.plan.materialization import stored_joints
from headrace.plan.pushdown import PushdownResult, push_down
from headrace.plan.read_order import Size, key_suppliers
from headrace.plan.requirements import ScanRequirements
from headrace.plan.rules.subqueries import inputs_of, with_key_queries
from headrace.plan.scans import IncrementalScan, PlannedScan, ScanPlanner
from headrace.run.results import ExplainedFilter, ExplainedScan
from headrace.run.session import Session
from headrace.secrets import MASK, masked
from headrace.sql.column_refs import Origin
from headrace.sql.filtered_inputs import FilteredOrigin, table_of
from headrace.sql.relations import Limit, Sort

_CONSTANT = re.compile(r"""(?P<name>"[^"]*"|`[^`]*`|\w+://[^/\s]*)|'(?:[^']|'')*'|(?<![A-Za-z_\d])\d[\d.]*""")


@dataclass(frozen=True)
class Plan:
    """All that an engine needs to compute some targets."""

    compiled: Compiled
    """The project's joints, and the queries that give the keys of inputs that a subquery filters."""
    targets: tuple[str, ...]
    pushed: PushdownResult | None
    """None if pushdown is off."""
    planners: Mapping[str, ScanPlanner]
    """By source, in the order of the graph."""
    suppliers: Mapping[str, list[Origin]]
    """By source, the columns of other sources, or of those queries, whose values filter it."""
    stored: set[str]
    """The joints that the engine computes once and keeps. It streams the others."""
    over_limit: set[str]
    """The sources and sinks that cannot keep a connection, as their catalog has too few."""
    stops_early: bool
    """Whether a limit may end a read before its last row."""

    def live_columns(self, name: str) -> list[str] | None:
        """Return the outputs of a joint that something uses; None if that cannot be told."""
        return self.pushed.outputs.get(name) if self.pushed else None

    def explained(self, name: str, scan: PlannedScan) -> ExplainedScan:
        """Return a read of a source in the words of `explain`."""
        planner = self.planners[name]
        filters = [
            ExplainedFilter(clause.sql, str(clause.place), verdict.pushdown.value, verdict.reason)
            for clause, verdict in scan.verdicts.items()
        ]
        if native := planner.source.joint.native_filter:
            reason = "it is in the database's own dialect, and is sent as written"
            filters.insert(0, ExplainedFilter(native.sql.strip(), str(native.place), Pushdown.EXACT.value, reason))
        total = sum(not is_hidden(field) for field in planner.schema)
        keys = tuple(map(_named, self.suppliers.get(name, ())))
        label, sent = planner.source.joint.label, scan.plan
        request = masked(sent.text)
        if any(masked(clause.sql) != clause.sql for clause in scan.verdicts):
            # A storage may be sent a constant that is derived from a secret, such as the end of its range.
            request = _CONSTANT.sub(lambda found: found["name"] or MASK, request)
        shown = tuple(replace(found, sql=masked(found.sql), reason=masked(found.reason)) for found in filters)
        return ExplainedScan(label, sent.request.columns, sent.limit, request, shown, total, keys)


def make_plan(
    session: Session,
    compiled: Compiled,
    targets: Mapping[str, ScanRequirements],
    pushdown: bool = True,
    incremental: Mapping[str, IncrementalScan] | None = None,
) -> Plan:
    """Plan the reads for `targets`. Each of several targets gets its own rows of the `incremental` sources."""
    incremental, names, sources = incremental or {}, compiled.graph.ancestry(targets), session.storage.sources
    varying = set(compiled.graph.descendants(incremental)) if incremental and len(targets) > 1 else set()
    binder = session.binder
    pushed = push_down(compiled, binder, targets) if pushdown else None
    planners = {
        name: ScanPlanner(
            source,
            compiled.schemas[name],
            sources[name].plan,
            binder,
            pushed,
            incremental.get(name),
            sources[name].takes_join_keys,
        )
        for name in names
        if (source := compiled.joints[name].source) and name in compiled.schemas and not compiled.joints[name].obstacles
    }
    compiled, suppliers = _with_suppliers(session, compiled, planners, varying)
    supplying = {origin.source for found in suppliers.values() for origin in found}
    over_limit = session.storage.over_limit(names)
    stored = stored_joints(compiled, [*targets, *supplying]) | supplying
    stored |= {other for name in varying for other in compiled.graph.upstream[name] if other not in varying}
    stored |= over_limit & planners.keys() - incremental.keys()
    stops_early = any(wanted.limit is not None for wanted in targets.values())
    stops_early |= any(_stops_early(compiled.joints[name]) for name in names)
    return Plan(compiled, tuple(targets), pushed, planners, suppliers, stored, over_limit, stops_early)


def _stops_early(joint: CompiledJoint) -> bool:
    return any(isinstance(step, Limit) and not isinstance(step.input, Sort) for step in joint.query.steps())


def _with_suppliers(
    session: Session, compiled: Compiled, planners: Mapping[str, ScanPlanner], varying: Collection[str]
) -> tuple[Compiled, dict[str, list[Origin]]]:
    """Choose the join keys that each source gets. Returns them after the joints, with those that compute keys."""
    sources = session.storage.sources
    behind: dict[Origin, set[str]] = {}
    wanted: dict[str, list[Origin]] = {}
    for name, planner in planners.items():
        columns: dict[str, list[Origin]] = {}
        for atom in planner.dynamic_filters():
            if atom.keys not in behind:
                joints = compiled.ancestry(inputs_of(compiled, atom.keys))
                behind[atom.keys] = {joint.joint.name for joint in joints if joint.source}
            if name not in behind[atom.keys] and all(o in planners and o not in varying for o in behind[atom.keys]):
                columns.setdefault(atom.ref.name, []).append(atom.keys)
        with located(planner.source.joint.place):
            useful = [column for column in columns if planner.takes_join_keys or sources[name].skips_by(column)]
        if useful:
            wanted[name] = list(dict.fromkeys(origin for column in useful for origin in columns[column]))
    involved = dict.fromkeys([*wanted, *(name for found in wanted.values() for o in found for name in behind[o])])
    chosen = key_suppliers(wanted, behind, {name: _size(sources[name], planners[name]) for name in involved})
    compiled = with_key_queries(compiled, session.binder, (origin for found in chosen.values() for origin in found))
    return compiled, {
        name: planners[name].without_repeats([origin for origin in found if origin.source in compiled.joints])
        for name, found in chosen.items()
    }


def _named(origin: Origin) -> str:
    """Return a column of keys in the words of `explain`."""
    name = f"{table_of(origin)}.{origin.column}"
    return f"{name} after the subquery at {origin.place}" if isinstance(origin, FilteredOrigin) else name


def _size(source: Source, planner: ScanPlanner) -> Size:
    with located(planner.source.joint.place):
        plan = planner.plan().plan
        filtered = source.estimate(plan)
        total = source.estimate(source.plan(replace(plan.request, filters=()))) if plan.request.filters else filtered
    limit = planner.source.joint.selection.limit
    filtered = 0 if filtered is None and planner.incremental and planner.incremental.window else filtered
    return Size(min(filtered, limit) if limit and filtered is not None else limit or filtered, total)
