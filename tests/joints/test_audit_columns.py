"""`audit_columns` and `column_names`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from headrace.connectors.database.sink import DatabaseSink
from headrace.spec.column_names import AUDIT_COLUMNS, cleaned
from tests.dataflows.test_dataflows import CONNECTIONS, Flows, from_csv
from tests.incremental.shop import refused
from tests.support.projects import ProjectFiles
from tests.support.stores import open_store

NAMES = {
    "HTTPStatus": ("httpstatus", "http_status"),
    " Order-ID (2nd) ": ("order_id_2nd", "order_id_2nd"),
    "a1B__cDEf": ("a1b_cdef", "a1_b_c_d_ef"),
    "2Fast": ("_2fast", "_2_fast"),
    "_Keep Me": ("_Keep Me", "_Keep Me"),
    "Größe İ": ("gr_e_i", "gr_e_i"),
    "名前": ("名前", "名前"),
}
"""As DataCoolie cleans them."""


def test_names():
    assert {name: (cleaned(name, "lower"), cleaned(name, "snake")) for name in NAMES} == NAMES


@pytest.fixture
def project(tmp_path) -> ProjectFiles:
    return ProjectFiles(tmp_path, files={"type": "filesystem", "path": "in"})


@pytest.mark.parametrize("kind", ["duckdb", "delta"])
def test_audit_columns_make_no_row_count_as_changed(project, kind):
    store = open_store(kind, project.root, None)
    project.catalog(store=store.catalog)
    project.source("rows", "files", "rows.csv")
    for mode in (modes := ("merge", "scd2", "mirror")):
        strategy = {"mode": mode, "key_columns": ["orderid" if mode == "merge" else "order_id"]}
        project.sink(mode, "rows", "store", write_strategy=strategy, audit_columns=True, column_names="snake")

    def run(rows: str):
        project.write("in/rows.csv", f"OrderId,Note,__updated_by\n{rows}")
        return project.load().run()

    first, second = run("1,same,x\n2,old,x\n"), run("1,same,y\n2,new,y\n3,added,y\n")
    for mode in modes:
        table = store.get(mode)
        assert table.schema.names[:2] + table.schema.names[-4:] == ["order_id", "note", *AUDIT_COLUMNS]
        rows = {row["note"]: [row[name] for name in AUDIT_COLUMNS] for row in table.to_pylist()}
        before, now = rows["same"][0], rows["added"][0]
        assert before < now and len(table) == (4 if mode == "scd2" else 3)
        assert rows["same"] == [before, before, "Headrace", first.run_id]
        assert rows["new"] == [now if mode == "scd2" else before, now, "Headrace", second.run_id]
    assert not any(sink.rows_written for sink in run("1,same,z\n2,new,z\n3,added,z\n").sinks)
    differences = project.load().diff("merge", "mirror")
    assert differences.ok and not differences.diagnostics


def test_a_rewritten_mirror_keeps_the_audit_values_of_twins(project):
    project.source("rows", "files", "rows.csv")
    project.sink("copy", "rows", write_strategy="mirror", audit_columns=True)
    runs = []
    for rows in ("1\n2\n", "1\n1\n3\n"):
        project.write("in/rows.csv", f"n\n{rows}")
        runs.append(project.load().run().run_id)
    found = sorted((row["n"], runs.index(row["__dataflow_run_id"])) for row in project.output("copy").to_pylist())
    assert found == [(1, 0), (1, 1), (3, 1)]


def test_names_after_python_a_collision_and_a_connector_that_cannot_audit(project, monkeypatch):
    project.write("in/rows.csv", "A b,a-B\n1,2\n")
    project.source("rows", "files", "rows.csv")
    project.sink("copy", "rows", column_names="lower")
    assert "'A b' and 'a-B'" in refused(project.load().run, "HR-205")
    project.write("first.py", "def first(rows):\n    return rows.to_arrow().select([0])\n")
    project.write("joints/one.yaml", "{type: python, function: 'first:first', upstream: rows}")
    store = open_store("duckdb", project.root, None)
    project.catalog(store=store.catalog)
    strategy = {"mode": "merge", "key_columns": ["A b"]}
    project.sink("copy", "one", "store", write_strategy=strategy, column_names="lower", audit_columns=True)
    project.load().run()
    assert store.get("copy").schema.names == ["a_b", *AUDIT_COLUMNS]
    monkeypatch.setattr(DatabaseSink, "can_audit", False)
    refused(project.load().run, "HR-111")


def test_a_dataflow_file_whose_source_has_audit_columns(tmp_path):
    flows = Flows(tmp_path)
    appending = from_csv({}, {"watermark_columns": ["day_no"]}, {"load_type": "append"})
    plain = from_csv({}, (), {"audit_columns": False, "column_names": "keep"}, "plain")
    flows(appending, plain, connections=CONNECTIONS[1:3])
    flows.path.write_text(flows.path.read_text().replace("{", '{"audit_columns": true, "column_names": "snake",', 1))
    for author in "xy":
        flows.csv(f"__updated_by,DayNo\n{author},1\n")
        headrace.load(flows.path).run()
    rows = pq.read_table(next((tmp_path / "out/flow").glob("*.parquet")))
    assert rows.schema.types[1:] == [pa.timestamp("us", "UTC")] * 2 + [pa.string()] * 2
    assert flows.output("flow").select([0, 3]).to_pylist() == [{"day_no": 1, "__updated_by": "Headrace"}]
    assert flows.output("plain").to_pylist() == [{"__updated_by": "y", "DayNo": 1}]
