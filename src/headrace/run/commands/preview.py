"""The `preview` command, and `Project.read`: the rows of one joint."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from headrace.contract import Hint
from headrace.errors import Code, Diagnostic, ProjectError, located, warning
from headrace.plan.requirements import ScanRequirements
from headrace.run.compiling import compile_to_read
from headrace.run.local import LocalExecution
from headrace.run.planning import make_plan
from headrace.run.results import Preview
from headrace.run.schema_inference import expect
from headrace.run.session import Session
from headrace.run.stream import ROWS
from headrace.run.widening import widened


def preview(session: Session, name: str, rows: int, pushdown: bool) -> Preview:
    warnings: list[Diagnostic] = []
    with reading(session, name, rows, pushdown, warnings) as reader:
        table = reader.read_all()
    return Preview(diagnostics=tuple(warnings), table=table)


@contextmanager
def reading(
    session: Session, name: str, rows: int | None, pushdown: bool, warnings: list[Diagnostic]
) -> Iterator[pa.RecordBatchReader]:
    """Stream the rows of one joint, or the first `rows` of them. An incremental source is read whole."""
    names = session.targets.named([name])
    if len(names) != 1:
        session.diagnostics.raise_errors()
        joints = (session.pipeline.joints[each] for each in names)
        choices = ", ".join(joint.label if joint.is_replicated else joint.name for joint in joints)
        raise ProjectError(Code.USAGE, f"'{name}' stands for several joints.", f"Name one of: {choices}.")
    expect(session, names, pushdown, {names[0]: Hint(limit=rows)})
    project, targets = compile_to_read(session, names), {names[0]: ScanRequirements(limit=rows)}
    plan = make_plan(session, project, targets, pushdown)
    # A stream cannot start again once it has given out rows, so its types are settled first.
    if wider := widened(session, project, plan):
        project, plan = wider, make_plan(session, wider, targets, pushdown)
    place = project.joints[names[0]].joint.place
    with located(place), session.connections_for(names), LocalExecution(session, plan) as execution:
        limit = "" if rows is None else f" LIMIT {rows}"
        yield execution.rows(names[0], f"SELECT * FROM {ROWS}{limit}").reader()
    for scan in execution.scans():
        if count := max((sum(map(len, read.batches())) for read in scan.bad_rows), default=0):
            message = f"Rows that '{scan.joint.label}' could not read are left out: {count:,}."
            warnings.append(warning(Code.ROWS_REJECTED, message, "A run sets them aside.", scan.joint.place))
    warnings += (*project.warnings(), *(found for scan in execution.scans() for found in scan.warnings))
