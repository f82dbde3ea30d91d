"""All 22 queries, with no filter or column declared on any source."""

from statistics import median

import pyarrow.parquet as pq
import pytest

from tests.support.projects import multiset, oracle
from tests.support.tpch_project import QUERIES, tpch_project


@pytest.mark.parametrize("storage", ["postgres", "parquet"])
def test_every_query_gives_duckdbs_rows_and_reads_a_fraction(storage, tpch, tmp_path, request):
    if storage == "postgres":
        database = request.getfixturevalue("pg")
        for table, path in tpch.items():
            database.load(table, path)
        database.execute("ANALYZE")
        catalog = {"type": "postgres", **database.options}
    else:
        catalog = {"type": "filesystem", "path": str(tpch["lineitem"].parent)}
    project = tpch_project(tmp_path, catalog, tpch)
    plain = oracle(**{table: pq.read_table(path) for table, path in tpch.items()})
    loaded = project.load()

    whole = {scan.source: scan.bytes_read for scan in loaded.run(pushdown=False).scans}
    shares = {}
    for name, sql in QUERIES.items():
        scans = loaded.run(name).scans
        assert multiset(project.output(f"{name}_out")) == multiset(plain.sql(sql).to_arrow_table()), name
        shares[name] = sum(scan.bytes_read or 0 for scan in scans) / sum(whole[scan.source] for scan in scans)

    assert len(shares) == 22
    if storage == "postgres":
        assert max(shares[name] for name in ("q06", "q12", "q14", "q19")) < 0.05
        assert median(shares.values()) < 0.10
    else:
        assert median(shares.values()) < 0.5
