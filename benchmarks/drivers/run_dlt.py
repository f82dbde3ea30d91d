"""One dlt pipeline, in dlt's environment. Imports wait until used, so that a job pays only for what it needs."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import dlt
from dlt.extract import DltResource

BATCH_ROWS = 100_000
DRIVERS = {"postgresql": "postgresql+psycopg2", "mysql": "mysql+pymysql", "sqlite": "sqlite"}


def from_database(order: SimpleNamespace) -> DltResource:
    import sqlalchemy
    from dlt.sources.sql_database import sql_table

    options = {"return_type": "arrow_stream", **order.split} if order.backend == "connectorx" else {"tz": "UTC"}
    scheme, _, address = order.origin.partition(":")
    return sql_table(
        credentials=f"{DRIVERS[scheme]}:{address}",
        table=order.table,
        backend=order.backend,
        backend_kwargs=options,
        chunk_size=BATCH_ROWS,
        reflection_level="full_with_precision",
        included_columns=order.columns,
        query_adapter_callback=(lambda query, _: query.where(sqlalchemy.text(order.filter))) if order.filter else None,
        incremental=dlt.sources.incremental(order.watermark) if order.watermark else None,
    )


def from_files(order: SimpleNamespace) -> DltResource:
    from dlt.sources.filesystem import filesystem, read_csv_duckdb, read_parquet

    files = filesystem(bucket_url=order.origin, file_glob=f"*.{order.source}")
    if order.source == "csv":
        return files | read_csv_duckdb(chunk_size=BATCH_ROWS, use_pyarrow=True)
    if order.source == "jsonl":
        return files | dlt.transformer(read_json_duckdb)
    return files | read_parquet(chunksize=BATCH_ROWS, use_pyarrow=True)


def read_json_duckdb(files: list) -> Iterator[Any]:
    """Yield Arrow batches, as `read_csv_duckdb` does. dlt's own reader of JSON yields a Python object for each row."""
    import duckdb

    for file in files:
        yield from duckdb.read_json(file.local_file_path).fetch_arrow_reader(BATCH_ROWS)


def transform(sql: str) -> Callable[[Any], Any]:
    import duckdb

    connection = duckdb.connect()
    return lambda batch: connection.register("batch", batch).sql(sql).fetch_arrow_table()


def disposition(order: SimpleNamespace) -> object:
    if order.key:
        return {"disposition": "merge", "strategy": "upsert"}
    return "append" if order.watermark else "replace"


def main(order: SimpleNamespace) -> None:
    rows = from_database(order) if order.backend else from_files(order)
    if order.transform:
        rows.add_map(transform(order.transform))
    is_database = order.sink == "postgres"
    destination = (dlt.destinations.postgres if is_database else dlt.destinations.filesystem)(order.target)
    dlt.pipeline("bench", destination=destination, dataset_name=order.dataset).run(
        rows,
        table_name=order.result,
        write_disposition=disposition(order),
        primary_key=order.key,
        loader_file_format=order.format,
        table_format="delta" if order.sink == "delta" else None,
    )


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(Path(sys.argv[1]).read_text())))
