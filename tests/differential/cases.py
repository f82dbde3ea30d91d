"""Runs generated pipelines through Headrace and through plain DuckDB over whole tables, and compares."""

import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import headrace
from headrace.errors import Code
from headrace.run.compiling import compile_project
from headrace.run.control import Control
from headrace.run.session import Session
from headrace.sql.quoting import quote_names
from tests.differential.awkward import AwkwardGenerator
from tests.differential.keyed import KeyedGenerator
from tests.differential.pipelines import Case, Generator
from tests.differential.tables import random_table
from tests.support.projects import ProjectFiles, multiset, oracle
from tests.support.stores import InferredStore, PostgresStore, Store

GENERATORS = (*[Generator, AwkwardGenerator] * 3, KeyedGenerator, AwkwardGenerator)


class Difference(AssertionError):
    pass


def check_world(
    seed: int,
    stores: dict[str, Store],
    folder: Path,
    only: int | None = None,
    engine: str | None = None,
    cases: int = 40,
    generators: Sequence[type[Generator]] = GENERATORS,
    target: PostgresStore | None = None,
) -> Counter:
    """A world is one random table in each store, and one project with many independent cases over them.

    Cases take turns among the `generators`. Sinks are Parquet files, or tables of `target`.
    Returns counts of cases: compared, pushed (a filter or a limit reached a storage), invalid, and refused by Spark.
    """
    random = Random(seed)
    tables = {f"in_{kind}": random_table(random, store) for kind, store in stores.items()}
    for kind, store in stores.items():
        store.put(f"in_{kind}", tables[f"in_{kind}"])
        if isinstance(store, InferredStore):
            tables[f"in_{kind}"] = store.typed(f"in_{kind}")
    shutil.rmtree(folder / "project", ignore_errors=True)
    catalogs = stores | ({"target": target} if target else {})
    project = ProjectFiles(folder / "project", **{kind: store.catalog for kind, store in catalogs.items()})
    numbers = range(cases) if only is None else [only]
    with oracle(**tables) as plain:
        _forbid_clocks(plain)
        made = {number: _telling_case(seed, number, list(tables), plain, generators) for number in numbers}
        valid = {number: case for number, case in made.items() if case}
        for case in valid.values():
            _write(case, project, target)
        refused = _refused_by_spark(project) if engine == "spark" else set()
        valid = {number: case for number, case in valid.items() if number not in refused}
        try:
            report = project.load().run(engine=engine)
            for number, case in valid.items():
                if problem := _difference(case, plain, project, target):
                    raise Difference(_shown(seed, number, case, problem))
        except headrace.HeadraceError as error:
            problem = next(found for found in error.diagnostics if found.severity == "error")
            number = int(re.search(r"case(\d+)_", str(problem))[1])
            raise Difference(_shown(seed, number, valid[number], problem)) from error
    pushed = {scan.source.partition("_")[0] for scan in report.scans if scan.filters_pushed or scan.limit is not None}
    return Counter(
        compared=len(valid), pushed=len(pushed), invalid=len(made) - len(valid) - len(refused), refused=len(refused)
    )


def _forbid_clocks(plain: duckdb.DuckDBPyConnection) -> None:
    """A word such as `localtimestamp` may name no column where it is drawn. Such a case has no one answer."""
    plain.execute("CREATE MACRO current_localtimestamp() AS CAST(error('the clock') AS TIMESTAMP)")
    plain.execute("CREATE MACRO get_current_timestamp() AS CAST(error('the clock') AS TIMESTAMPTZ)")
    plain.execute("CREATE MACRO current_localtime() AS CAST(error('the clock') AS TIME)")
    plain.execute("CREATE MACRO get_current_time() AS CAST(error('the clock') AS TIMETZ)")


def _refused_by_spark(project: ProjectFiles) -> set[int]:
    """Takes those cases out of the project."""
    with Session(project.load().pipeline, Control(), "spark") as session:
        problems = compile_project(session, session.pipeline.joints, sample=True).diagnostics
    refused = {int(re.search(r"case(\d+)_", found.file)[1]) for found in problems if found.code == Code.SPARK_REFUSED}
    for path in (path for number in refused for path in project.root.glob(f"*/case{number}_*.*")):
        path.unlink()
    return refused


def _telling_case(
    seed: int, number: int, tables: list[str], plain: duckdb.DuckDBPyConnection, generators: Sequence[type[Generator]]
) -> Case | None:
    """Leaves DuckDB's answers in `plain`. An empty answer hides most faults, so those are mostly drawn again."""
    random, generator = Random(f"{seed}/{number}"), generators[number % len(generators)]
    for _ in range(12):
        case = generator(random, tables, f"case{number}_").make()
        try:
            for name, sql in case.sql.items():
                [(count,)] = plain.execute(f"CREATE OR REPLACE TABLE {name} AS {sql}").fetchall()
                if count > 5_000 or (count == 0 and random.random() < 0.85):
                    break
            else:
                return case
        except duckdb.Error:
            continue
    return None


def _write(case: Case, project: ProjectFiles, target: PostgresStore | None) -> None:
    for name, sql in case.sql.items():
        if keys := case.sources.get(name):
            project.source(name, keys["table"].removeprefix("in_"), **keys)
        else:
            project.joint(name, sql)
    for name, limit in case.sinks.items():
        place = {"catalog": "target", "table": f"{name}_out", "write_strategy": "replace"} if target else {}
        project.sink(f"{name}_out", sql=f"SELECT * FROM {name}" + f" LIMIT {limit}" * bool(limit), **place)


def _difference(
    case: Case, plain: duckdb.DuckDBPyConnection, project: ProjectFiles, target: PostgresStore | None
) -> str | None:
    for name, limit in case.sinks.items():
        answer = plain.sql(f"FROM {name}").to_arrow_table()
        found, expected = multiset(_written(f"{name}_out", answer.schema, project, target)), multiset(answer)
        if not (found <= expected and found.total() == min(limit or expected.total(), expected.total())):
            return f"{name} has extra {list(found - expected)[:3]}, and lacks {list(expected - found)[:3]}"
    return None


def _written(table: str, schema: pa.Schema, project: ProjectFiles, target: PostgresStore | None) -> pa.Table:
    if target is None:
        files = (project.root / "out" / table).glob("*.parquet")
        return pa.concat_tables(pq.ParquetFile(path).read() for path in files)
    rows = target.database.execute(f"SELECT {quote_names(schema.names)} FROM {table}")
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def _shown(seed: int, number: int, case: Case, problem: object) -> str:
    joints = "".join(f"\n  {name}: {sql}" for name, sql in case.sql.items())
    return f"--seed {seed} --case {number}: {problem}{joints}\n  sinks: {case.sinks}"
