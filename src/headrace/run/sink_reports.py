"""What a run says of a sink's commit: its counts, and a warning for each change of a column."""

from collections.abc import Iterator

from headrace.contract import Mode, Outcome
from headrace.errors import Code, Diagnostic, warning
from headrace.run.results import SinkReport
from headrace.run.strategies.protocol import NextState
from headrace.spec.model import SinkJoint
from headrace.tables import REPLACING


def report_of(joint: SinkJoint, written: int, outcome: Outcome | None, state: NextState) -> SinkReport:
    """Return the report of one commit. `outcome` is the sink's, and None if it was given no rows."""
    outcome = outcome or Outcome(0, 0, 0)
    counts = state.counts or outcome
    changes = tuple(
        {"column": found.column, "from": found.before, "to": found.after} for found in outcome.schema_changes
    )
    marks = dict(state.watermark)
    return SinkReport(joint.label, written, marks, counts.inserted, counts.updated, counts.deleted, changes)


def schema_warnings(joint: SinkJoint, mode: Mode, report: SinkReport, invocation: str | None) -> Iterator[Diagnostic]:
    """Yield a warning for each column that a commit in `mode` has changed."""
    for change in report.schema_changes:
        column, before, after = change["column"], change["from"], change["to"]
        hint = "To have such a run fail instead, set on_schema_change: fail."
        if after is None:
            message = f"'{joint.label}' lost the column '{column}' ({before}), which its rows no longer have."
        elif before is not None:
            message = f"The column '{column}' of '{joint.label}' changed from {before} to {after}."
        elif mode in REPLACING:
            message = f"'{joint.label}' gained the column '{column}' ({after})."
        else:
            message = f"'{joint.label}' gained the column '{column}' ({after}). It is NULL in the old rows."
            hint = _how_to_fill(joint.label, mode, invocation)
        yield warning(Code.SCHEMA_CHANGED, message, hint, joint.place).outlined()


def _how_to_fill(sink: str, mode: Mode, invocation: str | None) -> str:
    if mode == Mode.SCD2:
        return "Later versions have it. Only --full-refresh fills the others, and it erases the history."
    loss = "which also removes the rows that the source no longer has"
    if mode == Mode.MERGE and invocation is not None:
        return f"To fill them, use 'headrace diff {sink} --repair{invocation}', {loss}."
    return f"To fill them, run with --full-refresh, {loss}."
