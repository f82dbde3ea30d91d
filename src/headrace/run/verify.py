"""The `verify` command: run with and without pushdown, write nothing, and compare the rows as multisets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, Diagnostic, located
from headrace.plan.demand import Demand
from headrace.plan.openness import Openness, openness
from headrace.run.local import LocalExecution
from headrace.run.planning import independent_groups, make_plan
from headrace.run.results import Comparison, ScanReport, Verification
from headrace.run.session import Session
from headrace.sql.quoting import quote_name, quote_names

_SAMPLE_ROWS = 5
_TOLERANCES = {"DOUBLE": 1e-9, "FLOAT": 1e-5}


def verify(session: Session, names: Sequence[str]) -> Verification:
    targets = session.ends(names)
    compiled = session.compile_to_read(targets)
    comparisons: list[Comparison] = []
    scans: tuple[list[ScanReport], list[ScanReport]] = ([], [])
    problems = session.warnings()
    for group in independent_groups(session, targets):
        with session.engine() as judge, session.control.stopping(judge.interrupt):
            tables: dict[str, list[str]] = {name: [] for name in group}
            for pushdown, reports in zip((True, False), scans, strict=True):
                plan = make_plan(session, compiled, dict.fromkeys(group, Demand()), pushdown)
                with LocalExecution(session, plan) as execution:
                    for name in group:
                        with located(compiled.joints[name].joint.place):
                            rows = execution.rows(name)
                            tables[name].append(judge.store(f"FROM {judge.stream_in(rows.schema, rows.batches())}"))
                    reports += execution.scans()
            for name, (pushed, whole) in tables.items():
                comparisons.append(compare(judge, name, pushed, whole, openness(compiled, name)))
                if comparisons[-1].outcome == "different":
                    message = f"The rows of '{name}' differ with and without pushdown."
                    hint = (
                        "If no source changed between the two reads, this is a bug: report it, and use --no-pushdown."
                    )
                    problems.append(Diagnostic(Code.ROWS_DIFFER, message, hint, compiled.joints[name].joint.place))
    return Verification(
        diagnostics=tuple(problems),
        comparisons=tuple(comparisons),
        scans=tuple(scans[0]),
        scans_without_pushdown=tuple(scans[1]),
    )


def compare(engine: DuckDBEngine, name: str, pushed: str, whole: str, open_part: Openness | None) -> Comparison:
    [(rows, whole_rows)] = engine.execute(f"SELECT (SELECT count(*) FROM {pushed}), (SELECT count(*) FROM {whole})")
    extra = engine.store(f"FROM {pushed} EXCEPT ALL FROM {whole}")
    missing = engine.store(f"FROM {whole} EXCEPT ALL FROM {pushed}")
    samples = [
        tuple(engine.fetch(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {table} LIMIT {_SAMPLE_ROWS}").to_pylist())
        for table in (extra, missing)
    ]
    found = Comparison(name, "same", rows, whole_rows, None, *samples)
    if not any(samples):
        return found
    if rows == whole_rows and _nearly_equal(engine, extra, missing):
        return replace(found, outcome="open", reason="the last digits of a floating-point sum depend on its order")
    if open_part and open_part.settled is None:
        return replace(found, outcome="open", reason=open_part.reason)
    if open_part and rows == whole_rows:
        keys = quote_names(open_part.settled or ()) or "1"
        if _nearly_equal(engine, f"(SELECT {keys} FROM {extra})", f"(SELECT {keys} FROM {missing})"):
            return replace(found, outcome="open", reason=open_part.reason)
    return replace(found, outcome="different")


def _nearly_equal(engine: DuckDBEngine, first: str, second: str) -> bool:
    """Pairs the rows of two equally long tables in sorted order, and lets floating-point columns differ a little."""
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
