"""The least that a job can cost: the storage's own tool, with nothing around it."""

import shlex
import sys
from pathlib import Path

from benchmarks.data import column_definitions, literal, mariadb, psql
from benchmarks.task import RESULT, Command, Place, Task
from tests.support.postgres import Database


def psql_to_nowhere(task: Task, place: Place) -> Command:
    rows = task.table if task.is_plain else f"({task.query(task.table)})"
    return Command(psql(place.source_database, rf"\copy {rows} TO '/dev/null' (FORMAT csv)"))


def psql_from_csv(task: Task, place: Place) -> Command:
    typed = place.source_root.with_name("parquet") / task.table / f"{task.table}.parquet"
    create = f"CREATE TABLE {RESULT} ({column_definitions(typed)})"
    load = rf"\copy {RESULT} FROM {literal(place.source_file)} (FORMAT csv, HEADER)"
    return Command(psql(place.sink_database, create, load))


def psql_into_psql(task: Task, place: Place) -> Command:
    columns = place.source_database.execute(
        "SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum) "
        "FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0",
        [task.table],
    )[0][0]
    pipe = psql_pipe(place.source_database, task.table, place.sink_database, RESULT, columns)
    return Command(["/usr/bin/env", "bash", "-o", "pipefail", "-c", pipe])


def psql_pipe(source: Database, table: str, target: Database, copy: str, columns: str, *last: str) -> str:
    """Return a shell pipeline that fills the new table `copy` as text, and then runs the `last` statements."""
    load = psql(target, f"CREATE TABLE {copy} ({columns})", f"COPY {copy} FROM STDIN", *last)
    return f"{_shell(psql(source, f'COPY {table} TO STDOUT'))} | {_shell(load)}"


def mariadb_to_nowhere(task: Task, place: Place) -> Command:
    return _to_nowhere(mariadb(place.source_database, task.query(task.table)))


def sqlite_to_nowhere(task: Task, place: Place) -> Command:
    return _to_nowhere(["sqlite3", "-readonly", place.source_file, task.query(task.table)])


def duckdb_script(task: Task, place: Place) -> Command:
    place.out.mkdir()
    copy = f"COPY ({task.query(literal(place.source_file))}) TO {literal(place.out / f'{RESULT}.parquet')}"
    return Command([sys.executable, "-c", f"import duckdb; duckdb.execute({copy!r})"])


def imports(task: Task, place: Place) -> Command:
    return Command([sys.executable, "-c", "import duckdb, pyarrow, sqlglot"])


def _to_nowhere(arguments: list[str | Path]) -> Command:
    return Command(["/bin/sh", "-c", f"exec {_shell(arguments)} > /dev/null"])


def _shell(arguments: list[str | Path]) -> str:
    return shlex.join(map(str, arguments))
