"""The table of what each connector pushes comes from asking the connectors. `make docs` writes it."""

import os
import re
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pytest

from headrace.connectors import BUILT_IN
from tests.support.projects import ProjectFiles
from tests.support.stores import open_store

PAGE = Path(__file__).parents[2] / "docs/connectors/README.md"
STORES = {"parquet": "`filesystem`", "postgres": "`postgres`", "mysql": "`mysql`", "sqlite": "`sqlite`"}
STORES |= {
    "duckdb": "`duckdb`",
    "delta": "`delta`",
    "iceberg": "`iceberg`",
    "api": "`rest_api`",
    "function": "`function`",
}
ROWS = pa.table({"n": [1, 2], "s": ["a", "b"], "d": [date(2025, 1, 1)] * 2, "ts": [datetime(2025, 1, 1)] * 2})
FILTERS = ["n = 1", "n > 1", "n IN (1, 3)", "n <> 1", "n IS NULL", "s = 'a'", "s <> 'a'", "s > 'a'", "s LIKE 'a%'"]
FILTERS += ["d >= '2025-01-01'", "ts >= '2025-01-01'"]
LIMITS = ["LIMIT 1", "ORDER BY n LIMIT 1"]
MODES = {"append": {}, "replace": {}, "truncate_insert": {}, "merge": {"key_columns": "n"}}
MODES |= {"delete_insert": {"partition_by": "n"}, "scd2": {"key_columns": "n"}}


def answers(store, folder: Path) -> dict[str, str]:
    store.put("t", ROWS)
    project = ProjectFiles(folder, store=store.catalog)
    clauses = [*(f"WHERE {condition}" for condition in FILTERS), *LIMITS]
    for number, clause in enumerate(clauses):
        project.source(f"s{number}", "store", "t", sql=f"SELECT * FROM __self {clause}")
    scans = {scan.source: scan for scan in project.load().explain().scans}
    found = {}
    for number, label in enumerate([*FILTERS, *LIMITS]):
        scan = scans[f"s{number}"]
        found[f"`{label}`"] = scan.filters[0].pushdown if scan.filters else "sent" if scan.limit else "residual"
    for mode, keys in MODES.items():
        project.sink(mode, "s0", "store", write_strategy={"mode": mode, **keys})
    refused = {problem.file for problem in project.load().compile().diagnostics if problem.severity == "error"}
    return found | {f"writes `{mode}`": "no" if f"sinks/{mode}.yaml" in refused else "yes" for mode in MODES}


@pytest.mark.postgres
@pytest.mark.mysql
def test_the_table_is_what_the_connectors_answer(tmp_path, request):
    assert {name.strip("`") for name in STORES.values()} == set(BUILT_IN)
    columns = [
        answers(open_store(kind, tmp_path, request.getfixturevalue), tmp_path / f"{kind}_project") for kind in STORES
    ]
    rows = [["", *STORES.values()], ["---"] * (len(STORES) + 1)]
    rows += [[label, *(column[label] for column in columns)] for label in columns[0]]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    page = re.sub(r"(?s)(<!-- make docs -->\n).*(<!-- end -->)", lambda m: m[1] + table + m[2], PAGE.read_text())
    if os.environ.get("WRITE_DOCS"):
        PAGE.write_text(page)
    assert PAGE.read_text() == page
