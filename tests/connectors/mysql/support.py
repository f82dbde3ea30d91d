"""Ways to read the catalog `shop`."""

from headrace.connectors.mysql import MySQLConnector
from headrace.contract import ScanRequest, TableRef
from headrace.testing.oracle import answer, multiset


def read(project, **keys):
    project.source("t", "shop", **keys)
    return project.load().read("t").read_all()


def source_of(db, tmp_path, **ref):
    source = MySQLConnector(db.options, tmp_path).source(TableRef(**ref))
    return source, source.plan(ScanRequest(tuple(source.schema().names)))


def check_pushed(project, whole, filters):
    """Each filter gives the rows that DuckDB finds in `whole`, and no other row leaves the server."""
    for number, sql in enumerate(filters):
        project.source(f"s{number}", "shop", "t", filter=sql, columns=["id"])
    parts = [f"SELECT {number} AS filter, id FROM s{number}" for number in range(len(filters))]
    project.sink("found", sql=" UNION ALL ".join(parts))
    rows_read = sum(scan.rows_read for scan in project.load().run().scans)
    parts = [f"SELECT {number}, id FROM whole WHERE {sql}" for number, sql in enumerate(filters)]
    expected = answer(" UNION ALL ".join(parts), whole=whole)
    assert multiset(project.output("found")) == multiset(expected)
    assert rows_read == len(expected)
