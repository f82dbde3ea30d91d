"""Every job. To add one, add a value to `JOBS`."""

from dataclasses import replace
from functools import partial

from benchmarks.contenders import connectorx, datacoolie, dlt, floors, graphs, headrace, rivet, sling, spark
from benchmarks.job import FASTEST_PEER, HEADRACE, Contender, Job, Target
from benchmarks.task import Task


def ours(name: str = HEADRACE, task: Task | None = None, *flags: str) -> Contender:
    """Flags are those of `headrace run`, as in `ours("Headrace on Spark", None, "--engine", "spark")`."""
    return Contender(name, "headrace", partial(headrace.prepare, flags=flags), task)


def ours_as_floor(name: str, task: Task) -> Contender:
    return replace(ours(name, task), role="floor")


def graph(name: str, joints: dict[str, str], command: str = "compile") -> Contender:
    return Contender(name, "headrace", partial(graphs.prepare, joints=joints, command=command), writes=False)


def times_as_fast(factor: float) -> Target:
    return Target(FASTEST_PEER, 1 / factor)


RIVET = Contender("Rivet", "peer", rivet.prepare)
DATACOOLIE = Contender("DataCoolie", "peer", datacoolie.prepare)
FILE_PEERS = (RIVET, DATACOOLIE, Contender("dlt", "peer", dlt.prepare))
SLING = Contender("Sling", "peer", sling.prepare)
DATABASE_READERS = (
    DATACOOLIE,
    Contender("dlt, ConnectorX", "peer", partial(dlt.prepare, backend="connectorx")),
    Contender("dlt, PyArrow", "peer", partial(dlt.prepare, backend="pyarrow")),
    Contender("ConnectorX", "peer", partial(connectorx.prepare, return_type="arrow")),
    Contender("ConnectorX, stream", "peer", partial(connectorx.prepare, return_type="arrow_stream")),
)
POSTGRES_PEERS = (RIVET, *DATABASE_READERS)
PSQL_PIPE = Contender("psql into psql", "floor", floors.psql_into_psql)
MARIADB_OUT = Contender("mariadb to nowhere", "floor", floors.mariadb_to_nowhere, writes=False)
SQLITE_OUT = Contender("sqlite3 to nowhere", "floor", floors.sqlite_to_nowhere, writes=False)
PSQL_OUT = Contender("psql to nowhere", "floor", floors.psql_to_nowhere, writes=False)
PSQL_IN = Contender("psql from CSV", "floor", floors.psql_from_csv, Task("csv", "postgres"))
DUCKDB = Contender("DuckDB script", "floor", floors.duckdb_script)
IMPORTS = Contender("Python imports", "floor", floors.imports, writes=False)

LITTLE_MEMORY = Target(None, 400, figure="megabytes")
AS_FAST_AS_DATACOOLIE = Target(DATACOOLIE.name, 1)
SHORT_RUNS = 7
"""The rounds of a job that takes a few seconds, as its times scatter most."""

COPY = Task("postgres", "parquet")
MYSQL_COPY = Task("mysql", "parquet", "orders")
MONTH = replace(
    COPY,
    columns=("l_orderkey", "l_shipdate", "l_quantity", "l_extendedprice"),
    filter="l_shipdate >= DATE '1995-03-01' AND l_shipdate < DATE '1995-04-01'",
)
DECLARED = ours_as_floor("Headrace, declared", MONTH)
DATAFLOW = Contender("Headrace, dataflow", "headrace", headrace.prepare_dataflow)
# Whole numbers, since each tool gives a product of prices another type, and none of them is wrong.
REFINE = Task("parquet", "parquet", filter="l_quantity < 25", computed={"line_id": "l_orderkey * 10 + l_linenumber"})
NEW_ORDERS = replace(COPY, table="orders", watermark="o_orderdate")
TIES = replace(COPY, table="ties", watermark="updated_at")
SPILL = Task("parquet", "parquet", memory_share=0.25)
SORT = replace(SPILL, sql="SELECT * FROM {input} ORDER BY l_comment", sorted_by="l_comment")
DEDUPLICATE = replace(
    SPILL,
    sql="SELECT * FROM {input} QUALIFY row_number() OVER "
    "(PARTITION BY l_orderkey, l_linenumber // 2 ORDER BY l_linenumber DESC) = 1",
)


def merge(sink: str) -> Task:
    first = Task("parquet", sink, "orders", key="o_orderkey")
    return replace(first, table="changes", after=first)


def tied_runs(name: str, size: float) -> tuple[Contender, Contender]:
    first = replace(TIES, size=size)
    return ours(f"{name}, first run", first), ours(f"{name}, second run", replace(first, after=first))


JOBS = (
    Job(
        "copy",
        "lineitem, PostgreSQL to Parquet",
        COPY,
        (ours(), PSQL_OUT, *POSTGRES_PEERS),
        (Target(PSQL_OUT.name, 1.3), times_as_fast(2), LITTLE_MEMORY),
    ),
    Job(
        "month",
        "One month and four columns, declared on the source",
        MONTH,
        (ours(), PSQL_OUT, *POSTGRES_PEERS),
        (AS_FAST_AS_DATACOOLIE, LITTLE_MEMORY),
        runs=SHORT_RUNS,
    ),
    Job(
        "month-downstream",
        "The same, with the filter and columns downstream",
        replace(MONTH, downstream=True),
        (ours(), DATAFLOW, DECLARED, *POSTGRES_PEERS),
        (Target(DECLARED.name, 1.1), Target(DECLARED.name, 1.1, DATAFLOW.name), times_as_fast(1.5)),
        runs=SHORT_RUNS,
    ),
    Job(
        "load",
        "lineitem, Parquet to PostgreSQL",
        Task("parquet", "postgres"),
        (ours(), PSQL_IN, *FILE_PEERS),
        (Target(PSQL_IN.name, 1.3), times_as_fast(1)),
    ),
    Job(
        "parquet",
        "Parquet to Parquet, with a filter and a computed column",
        REFINE,
        (ours(), DUCKDB, *FILE_PEERS),
        (Target(DUCKDB.name, 1.15), AS_FAST_AS_DATACOOLIE, LITTLE_MEMORY),
        runs=SHORT_RUNS,
    ),
    Job(
        "csv",
        "CSV to Parquet, with a filter and a computed column",
        replace(REFINE, source="csv"),
        (ours(), DUCKDB, *FILE_PEERS),
        (Target(DUCKDB.name, 1.25), AS_FAST_AS_DATACOOLIE, LITTLE_MEMORY),
        runs=SHORT_RUNS,
    ),
    Job(
        "json",
        "orders, JSON Lines to Parquet",
        Task("jsonl", "parquet", "orders"),
        (ours(), DUCKDB, *FILE_PEERS),
        (Target(DUCKDB.name, 2), AS_FAST_AS_DATACOOLIE, LITTLE_MEMORY),
        runs=SHORT_RUNS,
    ),
    Job(
        "one-row",
        "One row, CSV to Parquet",
        Task("csv", "parquet", "one_order"),
        (ours(), DUCKDB, DATACOOLIE),
        (Target(DUCKDB.name, 2.2), LITTLE_MEMORY),
        runs=SHORT_RUNS,
    ),
    Job(
        "mysql",
        "orders, MariaDB to Parquet",
        MYSQL_COPY,
        (ours(), MARIADB_OUT, *DATABASE_READERS, SLING),
        (Target(MARIADB_OUT.name, 3), Target(FASTEST_PEER, 1.2), LITTLE_MEMORY),
        runs=SHORT_RUNS,
    ),
    Job(
        "sqlite",
        "orders, SQLite to Parquet",
        Task("sqlite", "parquet", "orders"),
        (ours(), SQLITE_OUT, *DATABASE_READERS, SLING),
        (LITTLE_MEMORY,),
        runs=SHORT_RUNS,
    ),
    Job(
        "postgres",
        "lineitem, PostgreSQL to PostgreSQL",
        Task("postgres", "postgres"),
        (
            ours(),
            PSQL_PIPE,
            SLING,
            Contender("dlt, CSV", "peer", partial(dlt.prepare, backend="connectorx", file_format="csv")),
            Contender("dlt, Parquet", "peer", partial(dlt.prepare, backend="connectorx")),
        ),
        (Target(PSQL_PIPE.name, 1.3), times_as_fast(1), LITTLE_MEMORY),
    ),
    Job(
        "merge-postgres",
        "1% new and changed orders, merged into PostgreSQL",
        merge("postgres"),
        (ours(), *FILE_PEERS),
        (times_as_fast(1),),
        runs=SHORT_RUNS,
    ),
    Job(
        "merge-delta",
        "1% new and changed orders, merged into Delta",
        merge("delta"),
        (ours(), *FILE_PEERS),
        (times_as_fast(1),),
        runs=SHORT_RUNS,
    ),
    Job(
        "first-incremental",
        "A first incremental load of lineitem",
        replace(COPY, watermark="l_shipdate"),
        (ours(), ours_as_floor("Headrace, plain copy", COPY)),
        (Target("Headrace, plain copy", 1.15),),
    ),
    Job(
        "nothing-new",
        "An incremental run of orders with nothing new",
        replace(NEW_ORDERS, after=NEW_ORDERS),
        (ours(), IMPORTS, *POSTGRES_PEERS),
        (AS_FAST_AS_DATACOOLIE, LITTLE_MEMORY),
        runs=SHORT_RUNS,
    ),
    Job(
        "spark",
        "Parquet to Parquet on local Spark, with a filter and a computed column",
        REFINE,
        (ours(HEADRACE, None, "--engine", "spark"), Contender("PySpark by hand", "floor", spark.by_hand)),
        (Target("PySpark by hand", 1.5),),
    ),
    Job(
        "spark-driver",
        "The driver of that job on a cluster, at a tenth of the scale and at all of it",
        REFINE,
        (
            Contender("small", "headrace", spark.as_driver, replace(REFINE, size=0.1)),
            Contender("large", "headrace", spark.as_driver),
        ),
        (Target("small", 1.2, "large", "megabytes"),),
        is_study=True,
        most_runs=1,
    ),
    Job(
        "growth",
        "The copy, at 0.3 and at 3 times the scale",
        COPY,
        (ours("small", replace(COPY, size=0.3)), ours("large", replace(COPY, size=3))),
        (Target("small", 1.2, "large", "megabytes"), Target("small", 10, "large")),
        is_study=True,
        most_runs=1,
    ),
    Job(
        "mysql-growth",
        "The copy from MariaDB, at 0.3 and at 3 times the scale",
        MYSQL_COPY,
        (ours("small", replace(MYSQL_COPY, size=0.3)), ours("large", replace(MYSQL_COPY, size=3))),
        (Target("small", 1.2, "large", "megabytes"), replace(LITTLE_MEMORY, subject="large")),
        is_study=True,
        most_runs=1,
    ),
    Job(
        "spill",
        "A sort and a deduplication past the memory limit",
        SPILL,
        (ours("sort", SORT), ours("deduplication", DEDUPLICATE)),
        is_study=True,
        most_runs=1,
    ),
    # The table has 100,000 or 1,000,000 rows at scale 1.
    Job(
        "ties",
        "Incremental runs in which every row shares the mark",
        TIES,
        (*tied_runs("few", 0.1), *tied_runs("many", 1)),
        is_study=True,
        most_runs=1,
    ),
    # Chains of joints, start-up included.
    Job(
        "compile",
        "Compiling large projects",
        Task("parquet", "parquet", "region"),
        (
            graph("1 joint", graphs.chain(1)),
            graph("100 joints", graphs.chain(100)),
            graph("1,000 joints", graphs.chain(1000)),
            graph("30 diamonds", graphs.diamonds(30)),
            graph("30 diamonds, explain", graphs.diamonds(30), "explain"),
        ),
        (Target("100 joints", 12, "1,000 joints"), Target("100 joints", 12, "1,000 joints", less="1 joint")),
        is_study=True,
    ),
)
