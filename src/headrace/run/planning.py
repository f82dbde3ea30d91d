"""The plan for a set of targets that share their sources: what each is asked, and who waits for whose keys."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from headrace.contract import Source
from headrace.errors import located
from headrace.plan.compile import Compiled
from headrace.plan.materialization import stored_joints
from headrace.plan.order import Size, key_suppliers
from headrace.plan.pushdown import PushdownResult, push_down
from headrace.plan.requirements import ScanRequirements
from headrace.plan.scans import IncrementalScan, ScanPlanner
from headrace.run.session import Session
from headrace.sql.column_refs import Origin


@dataclass(frozen=True)
class Plan:
    compiled: Compiled
    pushed: PushdownResult | None
    planners: Mapping[str, ScanPlanner]
    suppliers: Mapping[str, list[Origin]]
    stored: set[str]

    def live_columns(self, name: str) -> list[str] | None:
        """The outputs of a joint that something uses; None if that cannot be told."""
        return self.pushed.outputs[name] if self.pushed else None


def make_plan(
    session: Session,
    compiled: Compiled,
    targets: Mapping[str, ScanRequirements],
    pushdown: bool = True,
    terms: Mapping[str, IncrementalScan] | None = None,
) -> Plan:
    """`terms` has the incremental sources. Each of several targets gets its own rows of those."""
    terms = terms or {}
    varying = set(compiled.graph.descendants(terms)) if terms and len(targets) > 1 else set()
    pushed = push_down(compiled, session.binder, targets) if pushdown else None
    sources = session.storage.sources
    planners = {
        name: ScanPlanner(source, compiled.schemas[name], sources[name].plan, session.binder, pushed, terms.get(name))
        for name in compiled.graph.ancestry(targets)
        if (source := compiled.joints[name].source) and name not in session.obstacles
    }
    wanted = {
        name: origins
        for name, planner in planners.items()
        if sources[name].takes_join_keys
        and (origins := [o for o in planner.key_origins() if o.source in planners and o.source not in varying])
    }
    involved = dict.fromkeys([*wanted, *(origin.source for origins in wanted.values() for origin in origins)])
    suppliers = key_suppliers(wanted, {name: _size(sources[name], planners[name]) for name in involved})
    stored = stored_joints(compiled, targets) | {origin.source for found in suppliers.values() for origin in found}
    stored |= {other for name in varying for other in compiled.graph.upstream[name] if other not in varying}
    return Plan(compiled, pushed, planners, suppliers, stored)


def _size(source: Source, planner: ScanPlanner) -> Size:
    with located(planner.source.joint.place):
        plan = planner.plan().plan
        filtered = source.estimate(plan)
        total = source.estimate(source.plan(replace(plan.request, filters=()))) if plan.request.filters else filtered
    limit = planner.source.joint.selection.limit
    filtered = 0 if filtered is None and planner.terms and planner.terms.window else filtered
    return Size(min(filtered, limit) if limit and filtered is not None else limit or filtered, total)


def independent_groups(session: Session, targets: list[str]) -> list[list[str]]:
    """Targets that share a joint run together. So does a sink with whatever reads its table, which is read first."""
    locations = session.storage.locations
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while leaders.setdefault(name, name) != name:
            leaders[name] = name = leaders[leaders[name]]
        return name

    needed = session.graph.ancestry(targets)
    writers = [name for name in targets if name not in session.storage.sources and name in locations]
    for name in needed:
        overwriters = (
            [sink for sink in writers if locations[sink] == locations[name]] if name in session.storage.sources else []
        )
        for other in (*session.graph.upstream[name], *overwriters):
            leaders[leader(other)] = leader(name)
    groups: dict[str, list[str]] = {}
    for name in targets:
        groups.setdefault(leader(name), []).append(name)
    return list(groups.values())
