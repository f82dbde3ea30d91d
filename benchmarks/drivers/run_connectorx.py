"""Writes a query's rows to a Parquet file, in ConnectorX's environment."""

import json
import sys

import connectorx
import pyarrow.parquet as pq

BATCH_ROWS = 100_000


def main(url: str, query: str, options: dict, file: str) -> None:
    if options["return_type"] == "arrow":
        pq.write_table(connectorx.read_sql(url, query, **options), file)
        return
    batches = connectorx.read_sql(url, query, batch_size=BATCH_ROWS, **options)
    with pq.ParquetWriter(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
