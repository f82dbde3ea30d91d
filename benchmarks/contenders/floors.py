"""The least that a job can cost: the storage's own tool, with nothing around it."""

import sys

from benchmarks.data import column_definitions, literal, psql
from benchmarks.task import RESULT, Command, Place, Task


def psql_to_nowhere(task: Task, place: Place) -> Command:
    rows = task.table if task.is_plain else f"({task.query(task.table)})"
    return Command(psql(place.source_database, rf"\copy {rows} TO '/dev/null' (FORMAT csv)"))


def psql_from_csv(task: Task, place: Place) -> Command:
    typed = place.source_root.with_name("parquet") / task.table / f"{task.table}.parquet"
    create = f"CREATE TABLE {RESULT} ({column_definitions(typed)})"
    load = rf"\copy {RESULT} FROM {literal(place.source_file)} (FORMAT csv, HEADER)"
    return Command(psql(place.sink_database, create, load))


def duckdb_script(task: Task, place: Place) -> Command:
    place.out.mkdir()
    copy = f"COPY ({task.query(literal(place.source_file))}) TO {literal(place.out / f'{RESULT}.parquet')}"
    return Command([sys.executable, "-c", f"import duckdb; duckdb.execute({copy!r})"])


def imports(task: Task, place: Place) -> Command:
    return Command([sys.executable, "-c", "import duckdb, pyarrow, sqlglot"])
