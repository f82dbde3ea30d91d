"""The `verify` command: run with and without pushdown, write nothing, and compare the rows as multisets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, Diagnostic, located
from headrace.plan.compile import Compiled
from headrace.plan.nondeterminism import Freedom, Nondeterminism, nondeterminism
from headrace.plan.requirements import ScanRequirements
from headrace.run.compiling import compile_to_read
from headrace.run.job_graph import independent_groups
from headrace.run.local import LocalExecution
from headrace.run.planning import make_plan
from headrace.run.results import Comparison, ScanReport, Verification
from headrace.run.session import Session
from headrace.run.stream import ROW, Batches
from headrace.run.widening import widened
from headrace.sql.quoting import quote_name, quote_names

_SAMPLE_ROWS = 5
_TOLERANCES = {"DOUBLE": 1e-9, "FLOAT": 1e-5}


def verify(session: Session, names: Sequence[str]) -> Verification:
    """Compare the rows of each target with and without pushdown."""
    targets = session.targets.ends(names)
    compiled = compile_to_read(session, targets)
    everything = make_plan(session, compiled, dict.fromkeys(targets, ScanRequirements()), pushdown=False)
    compiled = widened(session, compiled, everything) or compiled
    comparisons: list[Comparison] = []
    scans: tuple[list[ScanReport], list[ScanReport]] = ([], [])
    problems = compiled.warnings()
    for group in independent_groups(session, targets):
        with session.engine() as judge, session.control.stopping(judge.interrupt), session.connections_for(group):
            tables: dict[str, list[str]] = {name: [] for name in group}
            for pushdown, reports in zip((True, False), scans, strict=True):
                plan = make_plan(session, compiled, dict.fromkeys(group, ScanRequirements()), pushdown)
                with LocalExecution(session, plan) as execution:
                    for name in group:
                        tables[name].append(_stored(judge, execution, name))
                reports += (scan.report for scan in execution.scans())
            for name, (pushed, whole) in tables.items():
                open_part = nondeterminism(compiled, name)
                backwards = partial(_read_backwards, session, compiled, judge, name)
                joint = compiled.joints[name].joint
                shown = joint.label if joint.is_replicated else name.removesuffix(":sink")
                comparisons.append(compare(judge, shown, pushed, whole, open_part, backwards))
                if comparisons[-1].outcome == "different":
                    problems.append(_difference(shown, open_part).at(joint.place))
    return Verification(
        diagnostics=tuple(problems),
        comparisons=tuple(comparisons),
        scans=tuple(scans[0]),
        scans_without_pushdown=tuple(scans[1]),
    )


def _stored(judge: DuckDBEngine, execution: LocalExecution, name: str) -> str:
    with located(execution.plan.compiled.joints[name].joint.place):
        rows = execution.rows(name)
        return judge.store(f"FROM {judge.stream_in(rows.schema, rows.batches())}")


class _BackwardsExecution(LocalExecution):
    """Takes the rows of each source from the last to the first, so that every tie is broken the other way."""

    def table_of(self, schema: pa.Schema, batches: Batches) -> str:
        numbered = f"SELECT *, row_number() OVER () AS {ROW} FROM {super().table_of(schema, batches)}"
        return self.engine.store(f"SELECT * EXCLUDE ({ROW}) FROM ({numbered}) ORDER BY {ROW} DESC")


def _read_backwards(session: Session, compiled: Compiled, judge: DuckDBEngine, name: str) -> str:
    plan = make_plan(session, compiled, {name: ScanRequirements()}, pushdown=False)
    # Only a stored source is sure to pass through the engine.
    with _BackwardsExecution(session, replace(plan, stored={*plan.stored, *plan.planners})) as execution:
        return _stored(judge, execution, name)


def _difference(name: str, open_part: Nondeterminism | None) -> Diagnostic:
    hint = "If no source changed between the two reads, this is a bug: report it, and use --no-pushdown."
    if open_part:
        hint += f" It is more than this explains: {open_part.cause.reason}."
    return Diagnostic(Code.ROWS_DIFFER, f"The rows of '{name}' differ with and without pushdown.", hint)


def compare(
    engine: DuckDBEngine,
    name: str,
    pushed: str,
    whole: str,
    open_part: Nondeterminism | None,
    backwards: Callable[[], str],
) -> Comparison:
    """Compare the tables `pushed` and `whole`. `backwards` makes a third one, if ties may explain a difference."""
    [(rows, whole_rows)] = engine.execute(f"SELECT (SELECT count(*) FROM {pushed}), (SELECT count(*) FROM {whole})")
    extra, missing = _differing(engine, pushed, whole)
    samples = [
        tuple(engine.fetch(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {table} LIMIT {_SAMPLE_ROWS}").to_pylist())
        for table in (extra, missing)
    ]
    found = Comparison(name, "same", rows, whole_rows, None, *samples)
    if not any(samples):
        return found
    if _nearly_equal(engine, extra, missing):
        return replace(found, outcome="open", reason="the last digits of a floating-point sum depend on its order")
    if open_part is None:
        return replace(found, outcome="different")
    settled = quote_names(open_part.settled) or "1"
    is_explained = open_part.is_count_open or _nearly_equal(
        engine, f"(SELECT {settled} FROM {extra})", f"(SELECT {settled} FROM {missing})"
    )
    if is_explained and open_part.cause.freedom == Freedom.TIES:
        is_explained = not _nearly_equal(engine, *_differing(engine, backwards(), whole))
    if is_explained:
        return replace(found, outcome="open", reason=open_part.cause.reason)
    return replace(found, outcome="different")


def _differing(engine: DuckDBEngine, first: str, second: str) -> tuple[str, str]:
    """Return two tables: the rows that only `first` has, and those that only `second` has."""
    extra = engine.store(f"FROM {first} EXCEPT ALL FROM {second}")
    return extra, engine.store(f"FROM {second} EXCEPT ALL FROM {first}")


def _nearly_equal(engine: DuckDBEngine, first: str, second: str) -> bool:
    """Pairs the rows of two tables in sorted order, and lets floating-point columns differ a little."""
    if not engine.execute(f"SELECT (SELECT count(*) FROM {first}) = (SELECT count(*) FROM {second})")[0][0]:
        return False
    columns = sorted(engine.describe(f"FROM {first}"), key=lambda column: column.type in _TOLERANCES)
    order = quote_names(column.name for column in columns)
    tests = []
    for column in columns:
        a, b = (f"{side}.{quote_name(column.name)}" for side in "ab")
        close = (
            f" OR abs({a} - {b}) <= {tolerance} * least(abs({a}), abs({b})) AND isfinite({a} - {b})"
            if (tolerance := _TOLERANCES.get(column.type or ""))
            else ""
        )
        tests.append(f"({a} IS NOT DISTINCT FROM {b}{close})")
    pairs = f"(FROM {first} ORDER BY {order}) AS a POSITIONAL JOIN (FROM {second} ORDER BY {order}) AS b"
    return not engine.execute(f"SELECT 1 FROM {pairs} WHERE ({' AND '.join(tests)}) IS NOT TRUE LIMIT 1")
