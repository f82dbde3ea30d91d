"""Compares the rows of a target with the expected ones, in each mode of `compare`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.connectors.records.functions import Function
from headrace.errors import Code, RunError
from headrace.run.offline.pairing import Row, unpaired
from headrace.run.offline.results import Sample, TargetOutcome
from headrace.run.offline.values import NULL, is_close, may_differ, values_of
from headrace.run.python_joints import RivetModules
from headrace.spec.offline.model import Leeway
from headrace.sql.type_names import type_name

_SAMPLE_ROWS = 10


def compare_rows(
    target: str, actual: pa.Table, expected: pa.Table, leeway: Leeway, order: Sequence[str] | None
) -> TargetOutcome:
    """Compare two tables. The columns in `order` must come in the same order too; with None, all must."""
    outcome = TargetOutcome(target=target, rows=len(actual))
    # No rows need no columns.
    expected = expected if expected.num_columns else actual.slice(0, 0)
    if problem := _other_columns(actual, expected, leeway):
        return replace(outcome, problem=problem)
    schema = pa.schema(found for found in actual.schema if found.name not in leeway.ignored)
    ours, theirs = _rows(actual, schema), _rows(expected, schema)

    def matches(one: Row, other: Row, positions: Iterable[int] = range(len(schema))) -> bool:
        return all(is_close(one[at], other[at], leeway) for at in positions)

    def differing(problem: str, extra: Sequence[int], missing: Sequence[int]) -> TargetOutcome:
        samples = _sample(theirs, missing, schema.names), _sample(ours, extra, schema.names)
        return replace(outcome, problem=problem, only_expected=samples[0], only_actual=samples[1])

    keys = [at for at, name in enumerate(schema.names) if order is None or name in order]
    outcome = replace(outcome, ordered=bool(keys))
    is_pairwise = len(ours) == len(theirs) and all(map(matches, ours, theirs))
    loose = [may_differ(found.type, leeway) for found in schema]
    extra, missing = ([], []) if is_pairwise else unpaired(ours, theirs, loose, matches)
    if extra or missing:
        problem = f"Its rows differ from the expected ones: {len(missing):,} missing, {len(extra):,} extra."
        return replace(differing(problem, extra, missing), missing=len(missing), extra=len(extra))
    if moved := [at for at, pair in enumerate(zip(ours, theirs, strict=True)) if not matches(*pair, keys)]:
        return differing(f"It has the expected rows in another order, from row {moved[0] + 1:,} on.", moved, moved)
    if not leeway.null_equals_null and (nulls := [at for at, row in enumerate(ours) if NULL in row]):
        return differing("It has NULLs, which equal nothing under null_equals_null: false.", nulls, ())
    return outcome


def compare_schemas(target: str, actual: pa.Table, expected: pa.Table, leeway: Leeway) -> TargetOutcome:
    """Compare names and types. A column with no stated type and no value may have any."""
    wrong = [
        f"'{found.name}' is {ours}, not {theirs}"
        for found in expected.schema
        if found.name in actual.column_names and found.name not in leeway.ignored and found.type != pa.null()
        if (ours := type_name(actual.schema.field(found.name).type)) != (theirs := type_name(found.type))
    ]
    problem = _other_columns(actual, expected, leeway) or (f"Its types differ: {'; '.join(wrong)}." if wrong else None)
    return TargetOutcome(target=target, rows=len(actual), problem=problem)


def compare_by(function: Function, target: str, actual: pa.Table, expected: pa.Table) -> TargetOutcome:
    """Have the user's function compare. It returns a boolean, or an object with `passed` and `message`."""
    with RivetModules().importable():
        compare = function.load()
        with function.running():
            verdict = compare(actual, expected)
    passed = getattr(verdict, "passed", verdict)
    passed = passed.as_py() if isinstance(passed, pa.BooleanScalar) else passed
    if type(passed).__name__ != "bool":  # NumPy's has that name too.
        message = f"The function {function.name} returned a value of the type {type(passed).__name__}."
        raise RunError(Code.BAD_VALUE, message, "Return True or False, or an object with 'passed' and 'message'.")
    if passed:
        return TargetOutcome(target=target, rows=len(actual))
    theirs, ours = (
        _sample(_rows(table.slice(0, _SAMPLE_ROWS), table.schema), range(len(table)), table.column_names)
        for table in (expected, actual)
    )
    problem = f"The function {function.name} refuses its rows. {getattr(verdict, 'message', None) or ''}".strip()
    return TargetOutcome(target=target, rows=len(actual), problem=problem, only_expected=theirs, only_actual=ours)


def _other_columns(actual: pa.Table, expected: pa.Table, leeway: Leeway) -> str | None:
    ours, theirs = ([n for n in table.column_names if n not in leeway.ignored] for table in (actual, expected))
    problems = []
    if missing := [name for name in theirs if name not in ours]:
        problems.append(f"It lacks the expected column {_quoted(missing)}.")
    if extra := [name for name in ours if name not in theirs]:
        problems.append(f"Its column {_quoted(extra)} is not expected: add it there, or to 'ignore_columns'.")
    if len(set(ours)) < len(ours):
        problems.append("It has two columns of one name.")
    return " ".join(problems) or None


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def _rows(table: pa.Table, schema: pa.Schema) -> list[Row]:
    columns = [values_of(table[found.name], found.type) for found in schema]
    return list(zip(*columns, strict=True)) if columns else [()] * len(table)


def _sample(rows: Sequence[Row], positions: Sequence[int], names: Sequence[str]) -> Sample:
    return tuple(
        {name: None if value is NULL else value.shown for name, value in zip(names, rows[at], strict=True)}
        for at in positions[:_SAMPLE_ROWS]
    )
