"""The commands that write nothing: compile, explain, and reading the rows of a joint."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from headrace.contract import Hint, Pushdown
from headrace.errors import Code, ProjectError, RunError, located
from headrace.filters import FALSE, TRUE
from headrace.plan.binding import JoinKeys
from headrace.plan.compile import Compiled
from headrace.plan.requirements import ScanRequirements
from headrace.plan.scans import IncrementalScan
from headrace.run.chains import waits_for
from headrace.run.explaining import explained
from headrace.run.hints import expect
from headrace.run.incremental.books import Books
from headrace.run.incremental.cursor import Cursor
from headrace.run.incremental.intake import may_hold_filters, terms_for
from headrace.run.incremental.opening import positions
from headrace.run.local import LocalExecution
from headrace.run.planning import Plan, independent_groups, make_plan
from headrace.run.results import Compilation, ExplainedFilter, ExplainedScan, Explanation, JointSummary
from headrace.run.rows import ROWS
from headrace.run.session import Session
from headrace.run.widening import widened
from headrace.spec.model import CheckJoint


def compile_project(session: Session) -> Compilation:
    waits_for(session, session.sinks(()))
    compiled = session.compile(session.pipeline.joints, sample=True)
    session.warn_of_obstacles()
    joints = {
        name: JointSummary(joint.joint.type, joint.sql, joint.upstream, joint.columns or ())
        for name, joint in compiled.joints.items()
        if not isinstance(joint.joint, CheckJoint)
    }
    return Compilation(diagnostics=tuple(session.diagnostics), joints=joints)


def explain(session: Session, names: Sequence[str], pushdown: bool) -> Explanation:
    targets = session.ends(names)
    targets += session.checks_on(targets if names else session.pipeline.joints)
    compiled = session.compile(targets if names else session.pipeline.joints, sample=True)
    session.diagnostics.raise_errors()
    session.warn_of_obstacles()
    scans = []
    for group in independent_groups(session, targets):
        plan = make_plan(
            session, compiled, dict.fromkeys(group, ScanRequirements()), pushdown, _terms(session, compiled, group)
        )
        for name in (name for name in session.graph.ancestry(group) if compiled.joints[name].source):
            with located(session.pipeline.joints[name].place):
                scans.append(_explained(plan, name) if name in plan.planners else _unplanned(compiled, name))
    return Explanation(diagnostics=tuple(session.diagnostics), scans=tuple(scans))


def _terms(session: Session, compiled: Compiled, targets: Sequence[str]) -> dict[str, IncrementalScan]:
    """Those of the next run. A sink whose mark cannot be used gets a warning, and is shown as on a first run."""
    cursors: dict[str, dict[str, Cursor]] = {}
    for name in (name for name in targets if name in session.deliveries and not session.obstacles_to([name])):
        delivery, found = session.deliveries[name], []
        try:
            with located(delivery.joint.place), session.storage.sink(delivery.joint) as sink:
                books = Books(sink, delivery.joint.label) if delivery.increments else None
                found = [position.cursor(delivery) for position in positions(session, compiled, delivery, books)]
        except RunError as error:
            session.diagnostics += (problem.as_warning() for problem in error.diagnostics)
            found = [position.cursor(delivery) for position in positions(session, compiled, delivery, None)]
        for cursor in (cursor for cursor in found if cursor.increment.source):
            cursors.setdefault(cursor.increment.source.joint.name if cursor.increment.source else "", {})[name] = cursor
    terms = {}
    for source, by_sink in cursors.items():
        served = {*by_sink, *session.checks_on(by_sink)}
        is_shared = source in compiled.graph.ancestry(name for name in targets if name not in served)
        found = list(by_sink.values())
        recorded = (column for cursor in found if cursor.appends for column in cursor.increment.basis)
        basic = terms_for(found, is_shared)
        may_send = may_hold_filters(found) and session.storage.sources[source].dialect
        terms[source] = replace(basic, columns=basic.columns.union(recorded), always=FALSE if may_send else TRUE)
    return terms


def _explained(plan: Plan, name: str) -> ExplainedScan:
    planner, suppliers = plan.planners[name], plan.suppliers.get(name, [])
    scan = planner.plan()
    if suppliers:
        scan = replace(scan, verdicts=planner.plan(dict.fromkeys(suppliers, JoinKeys(pa.nulls(0)))).verdicts)
    return explained(plan, name, scan)


def _unplanned(compiled: Compiled, name: str) -> ExplainedScan:
    source = compiled.joints[name].source
    assert source is not None
    reason = "what can be pushed depends on the types of the table's columns, which are not known"
    filters = (ExplainedFilter(c.sql, str(c.place), Pushdown.RESIDUAL.value, reason) for c in source.clauses)
    return ExplainedScan(source.joint.label, tuple(ref.name for ref in source.base), None, None, tuple(filters))


@contextmanager
def reading(session: Session, name: str, rows: int | None, pushdown: bool) -> Iterator[pa.RecordBatchReader]:
    """The rows of one joint, or the first `rows` of them. An incremental source is read whole."""
    names = session.named([name])
    if len(names) != 1:
        session.diagnostics.raise_errors()
        raise ProjectError(Code.USAGE, f"'{name}' stands for several joints.", f"Name one of: {', '.join(names)}.")
    expect(session, names, pushdown, {names[0]: Hint(limit=rows)})
    compiled, targets = session.compile_to_read(names), {names[0]: ScanRequirements(limit=rows)}
    plan = make_plan(session, compiled, targets, pushdown)
    # A stream cannot start again once it has given out rows, so its types are settled first.
    if wider := widened(session, plan, names):
        plan = make_plan(session, wider, targets, pushdown)
    with located(compiled.joints[names[0]].joint.place), LocalExecution(session, plan) as execution:
        limit = "" if rows is None else f" LIMIT {rows}"
        yield execution.rows(names[0], f"SELECT * FROM {ROWS}{limit}").reader()
    session.diagnostics += execution.warnings()
