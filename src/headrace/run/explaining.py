"""A planned read in the words of `explain`, before a run or from one."""

from headrace.contract import Pushdown, is_hidden
from headrace.plan.scans import PlannedScan
from headrace.run.planning import Plan
from headrace.run.results import ExplainedFilter, ExplainedScan


def explained(plan: Plan, name: str, scan: PlannedScan) -> ExplainedScan:
    planner = plan.planners[name]
    joint = planner.source.joint
    filters = [
        ExplainedFilter(clause.sql, str(clause.place), verdict.pushdown.value, verdict.reason)
        for clause, verdict in scan.verdicts.items()
    ]
    if native := joint.native_filter:
        reason = "it is in the database's own dialect, and is sent as written"
        filters.insert(0, ExplainedFilter(native.sql.strip(), str(native.place), Pushdown.EXACT.value, reason))
    total = sum(not is_hidden(field) for field in planner.schema)
    keys = tuple(f"{origin.source}.{origin.column}" for origin in plan.suppliers.get(name, ()))
    return ExplainedScan(
        joint.label, scan.plan.request.columns, scan.plan.limit, scan.plan.text, tuple(filters), total, keys
    )
