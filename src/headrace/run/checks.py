"""Runs the checks of a joint on its rows, before anything is committed."""

from headrace.engines.duckdb.types import duckdb_name
from headrace.errors import Code, Diagnostic, ProjectError, located, warning
from headrace.run.execution import Execution
from headrace.run.left_out import quarantined
from headrace.run.stream import ROWS
from headrace.run.workspace import Workspace
from headrace.spec.model import CheckJoint
from headrace.sql.quoting import fold, quote_name
from headrace.sql.type_names import name_for_arrow

_SAMPLE_ROWS = 5
_LONGEST_VALUE = 60
_WHAT_FAILS = {"unique": "repeated key", "row_count": None, "freshness": None, "schema": "column"}


def run_checks(work: Workspace, execution: Execution, target: str) -> list[Diagnostic]:
    """Run the checks of a sink, or a check that is a target itself.

    Returns a diagnostic for each that fails, with its severity. The rows of a quarantine go to `work` instead.
    """
    found = []
    for name in work.session.targets.checks_on([target]) if target in work.job.sinks else [target]:
        check = execution.plan.compiled.joints[name].joint
        assert isinstance(check, CheckJoint)
        if check.rejects:
            work.quarantined.append(quarantined(execution, check, target))
        elif failure := failure_of(execution, name):
            found.append(failure)
    return found


def failure_of(execution: Execution, name: str) -> Diagnostic | None:
    """Run one check that is no quarantine. Returns a diagnostic with its severity, if it fails."""
    check = execution.plan.compiled.joints[name].joint
    assert isinstance(check, CheckJoint)
    with located(check.place):
        count, sample = (_wrong_columns if check.kind == "schema" else _failing_rows)(execution, check)
    if not count:
        return None
    noun = _WHAT_FAILS.get(check.kind, "row")
    extent = f" for {count:,} {noun}{'s' if count > 1 else ''}" if noun else ""
    outline = f"The check {check.title} fails on '{check.label}'{extent}"
    message = "\n    ".join([f"{outline}:", *sample])
    hint = "Correct the rows or the check. With severity: warning, the run would go on."
    failure = Diagnostic(Code.CHECK_FAILED, message, hint, check.place)
    failure = failure if check.severity == "error" else warning(failure.code, message, None, check.place)
    return failure.outlined(None if check.kind == "schema" else f"{outline}.")


def _failing_rows(execution: Execution, check: CheckJoint) -> tuple[int, list[str]]:
    if (names := execution.plan.live_columns(check.name)) is None:
        names = [column.name for column in execution.columns(check.name)]
    texts = ", ".join(f"CAST({quote_name(name)} AS VARCHAR)" for name in names)
    parts = execution.rows(
        check.name, f"SELECT count(*) AS n, min(CAST([{texts}] AS VARCHAR[]), {_SAMPLE_ROWS}) AS sample FROM {ROWS}"
    ).table()
    rows = [row for sample in parts["sample"].to_pylist() for row in sample or () if row][:_SAMPLE_ROWS]
    sample = [", ".join(f"{name} = {_shown(value)}" for name, value in zip(names, row, strict=True)) for row in rows]
    return sum(parts["n"].to_pylist()), sample


def _shown(value: str | None) -> str:
    if value is None:
        return "NULL"
    shown = value if value.isprintable() and value.strip() == value != "" else repr(value)
    return shown if len(shown) <= _LONGEST_VALUE else f"{shown[:_LONGEST_VALUE]}..."


def _wrong_columns(execution: Execution, check: CheckJoint) -> tuple[int, list[str]]:
    columns = execution.columns(check.subject)
    types = {fold(column.name): column.type for column in columns}
    wrong = []
    for name, declared in check.types.items():
        wanted = declared and (duckdb_name(declared) or name_for_arrow(declared))
        if declared and not wanted:
            raise ProjectError(Code.BAD_SETTING, f"'{declared}' is not a type.", "Use DuckDB's name for it.")
        if fold(name) not in types:
            wrong.append(f"{name} is missing")
        elif wanted not in (None, types[fold(name)]):
            wrong.append(f"{name} is {types[fold(name)]}, not {wanted}")
    return len(wrong), wrong
