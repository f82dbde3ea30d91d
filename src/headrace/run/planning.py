"""Plans the reads for targets that share their sources: what each source is asked, and who waits for whose keys."""

import re
from collections.abc import Mapping
from dataclasses import replace

from headrace.classes import dataclass
from headrace.contract import Pushdown, Source, is_hidden
from headrace.errors import located
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.plan.materialization import stored_joints
from headrace.plan.pushdown import PushdownResult, push_down
from headrace.plan.requirements import ScanRequirements
from headrace.plan.scans import IncrementalScan, PlannedScan, ScanPlanner, Size, key_suppliers
from headrace.run.results import ExplainedFilter, ExplainedScan
from headrace.run.session import Session
from headrace.secrets import MASK, masked
from headrace.sql.column_refs import Origin
from headrace.sql.relations import Limit, Sort

_CONSTANT = re.compile(r"""(?P<name>"[^"]*"|`[^`]*`|\w+://[^/\s]*)|'(?:[^']|'')*'|(?<![A-Za-z_\d])\d[\d.]*""")


@dataclass(frozen=True)
class Plan:
    """All that an engine needs to compute some targets."""

    compiled: Compiled
    targets: tuple[str, ...]
    pushed: PushdownResult | None
    """None if pushdown is off."""
    planners: Mapping[str, ScanPlanner]
    """By source, in the order of the graph."""
    suppliers: Mapping[str, list[Origin]]
    """By source, the columns of other sources whose values filter it."""
    stored: set[str]
    """The joints that the engine computes once and keeps. It streams the others."""
    over_limit: set[str]
    """The sources and sinks that cannot keep a connection, as their catalog has too few."""
    stops_early: bool
    """Whether a limit may end a read before its last row."""

    def live_columns(self, name: str) -> list[str] | None:
        """Return the outputs of a joint that something uses; None if that cannot be told."""
        return self.pushed.outputs[name] if self.pushed else None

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
        keys = tuple(f"{origin.source}.{origin.column}" for origin in self.suppliers.get(name, ()))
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
        name: ScanPlanner(source, compiled.schemas[name], sources[name].plan, binder, pushed, incremental.get(name))
        for name in names
        if (source := compiled.joints[name].source) and name in compiled.schemas and not compiled.joints[name].obstacles
    }
    wanted = {
        name: origins
        for name, planner in planners.items()
        if sources[name].takes_join_keys
        and (origins := [o for o in planner.key_origins() if o.source in planners and o.source not in varying])
    }
    involved = dict.fromkeys([*wanted, *(origin.source for origins in wanted.values() for origin in origins)])
    suppliers = key_suppliers(wanted, {name: _size(sources[name], planners[name]) for name in involved})
    over_limit = session.storage.over_limit(names)
    stored = stored_joints(compiled, targets) | {origin.source for found in suppliers.values() for origin in found}
    stored |= {other for name in varying for other in compiled.graph.upstream[name] if other not in varying}
    stored |= over_limit & planners.keys() - incremental.keys()
    stops_early = any(wanted.limit is not None for wanted in targets.values())
    stops_early |= any(_stops_early(compiled.joints[name]) for name in names)
    return Plan(compiled, tuple(targets), pushed, planners, suppliers, stored, over_limit, stops_early)


def _stops_early(joint: CompiledJoint) -> bool:
    return any(isinstance(step, Limit) and not isinstance(step.input, Sort) for step in joint.query.steps())


def _size(source: Source, planner: ScanPlanner) -> Size:
    with located(planner.source.joint.place):
        plan = planner.plan().plan
        filtered = source.estimate(plan)
        total = source.estimate(source.plan(replace(plan.request, filters=()))) if plan.request.filters else filtered
    limit = planner.source.joint.selection.limit
    filtered = 0 if filtered is None and planner.incremental and planner.incremental.window else filtered
    return Size(min(filtered, limit) if limit and filtered is not None else limit or filtered, total)
