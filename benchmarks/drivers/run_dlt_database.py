"""One dlt pipeline for a whole database, in dlt's environment. dlt makes no primary keys, so they are added last."""

import json
import sys
from types import SimpleNamespace

import dlt
from dlt.sources.sql_database import sql_database


def main(order: SimpleNamespace) -> None:
    tables = sql_database(
        credentials=order.origin.replace("postgresql:", "postgresql+psycopg2:", 1),
        backend="connectorx",
        backend_kwargs={"return_type": "arrow_stream"},
        chunk_size=100_000,
        reflection_level="full_with_precision",
    )
    pipeline = dlt.pipeline("bench", destination=dlt.destinations.postgres(order.target), dataset_name="public")
    pipeline.run(tables.parallelize(), loader_file_format=order.format)
    with pipeline.sql_client() as client:
        for statement in order.keys.values():
            client.execute_sql(statement)


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(sys.argv[1])))
