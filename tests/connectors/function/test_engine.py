"""Functions that take DataCoolie's `engine`."""

import json
from textwrap import dedent

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from headrace.connectors.function.engine import Engine
from headrace.connectors.function.tables import Lakehouses
from headrace.errors import RunError

FUNCTIONS = """
    import polars as pl

    def rows(engine, source, watermark_start=None, watermark_end=None, *args, **kwargs):
        return engine.create_dataframe([{"id": 1}, {"id": 2, "day": "2024-01-15"}]).filter(pl.col("id") > 0)

    def delta(engine, source, watermark_start, watermark_end):
        assert engine.register_delta_tables(source.connection.configure["base_path"]) == ["orders"]
        engine.register_table("Few", pl.DataFrame({"id": [2]}))
        return engine.execute_sql("SELECT a.id, b.day FROM orders a JOIN orders b USING (id) JOIN few USING (id)")

    def iceberg(engine, source, **kwargs):
        assert kwargs == {"watermark_start": None, "watermark_end": None}
        assert (source.connection.name, source.configure["base_path"]) == ("code", "elsewhere")
        assert source.connection.base_path == "lake"
        assert engine.register_iceberg_tables(source.connection.database) == ["main.shop.orders"]
        return engine.execute_sql(f"SELECT * FROM {source.table} WHERE id = 2")

    def unregistered(engine, source=None):
        return engine.execute_sql(source.query)

    def nothing(engine):
        return None

    def own(source, engine="sqlite"):
        return [{"id": 2, "day": "2024-01-15"}] * (engine == "sqlite")
"""


def flow(name, function, to="out", order=2, **source):
    source = {"connection_name": "code", "python_function": f"feeds.{function}", **source}
    destination = {"connection_name": to, "table": name if to == "out" else "orders", "load_type": "overwrite"}
    return {"name": name, "group_number": 1, "execution_order": order, "source": source, "destination": destination}


def test_functions_read_the_lakehouses_of_their_project(tmp_path):
    (tmp_path / "feeds.py").write_text(dedent(FUNCTIONS))
    connections = [
        {"name": "code", "format": "function", "database": "shop", "configure": {"base_path": "lake"}},
        {"name": "lake", "format": "delta", "database": "sales", "configure": {"base_path": "lake"}},
        {"name": "ice", "format": "iceberg", "catalog": "main", "database": "shop", "configure": {"base_path": "ice"}},
        {"name": "out", "format": "parquet", "configure": {"base_path": "out"}},
    ]
    flows = [
        flow("to_delta", "rows", "lake", 1),
        flow("to_iceberg", "rows", "ice", 1),
        flow("delta", "delta"),
        flow("iceberg", "iceberg", table="orders", configure={"base_path": "elsewhere"}),
        flow(
            "named",
            "unregistered",
            query="SELECT * FROM sales.orders SEMI JOIN main.shop.orders o ON o.id * 2 = orders.id",
        ),
        flow("own", "own"),
        flow("nothing", "nothing", filter_expression="id > 1"),
    ]
    (tmp_path / "flows.json").write_text(json.dumps({"connections": connections, "dataflows": flows}))
    report = headrace.load(tmp_path / "flows.json").run()
    for name in ("delta", "iceberg", "named", "own"):
        assert pq.read_table(tmp_path / "out" / name).to_pylist() == [{"id": 2, "day": "2024-01-15"}]
    assert [(found.severity, found.code) for found in report.diagnostics if found.severity != "notice"] == [
        ("warning", "HR-315")
    ]
    assert not (tmp_path / "out" / "nothing").exists()


@pytest.fixture
def engine(tmp_path):
    return Engine(Lakehouses((), tmp_path), tmp_path, None)


def test_files_are_read_as_polars_reads_them(engine, tmp_path):
    rows = [{"id": 1, "day": "2024-01-15"}]
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id;day\n1;2024-01-15\n")
    (tmp_path / "in/a.json").write_text(json.dumps(rows, indent=1))
    (tmp_path / "in/a.jsonl").write_text(json.dumps(rows[0]))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in/a.parquet")
    frames = [
        engine.read_csv("in", {"sep": ";", "header": "true"}),
        engine.read_json("in/*.json"),
        engine.read_json("in/a.jsonl", options={"multiLine": "false"}),
        engine.read("jsonl", path=["in"]),
        engine.filter_rows(engine.read_parquet("in"), "id = 1"),
    ]
    assert [frame.collect().to_dicts() for frame in frames] == [rows] * len(frames)
    assert (engine.count_rows(frames[0]), engine.get_columns(frames[0])) == (1, ["id", "day"])
    assert engine.is_empty(engine.create_dataframe([]))


def test_what_the_engine_lacks_is_named(engine):
    assert not hasattr(engine, "spark")
    with pytest.raises(AttributeError, match=r"no 'write_to_path'.*execute_sql"):
        engine.write_to_path()
    engine.register_table("orders", pa.table({"id": [1]}))
    with pytest.raises(RunError, match="Did you mean 'orders'"):
        engine.execute_sql("SELECT * FROM order_")
    with pytest.raises(RunError, match="there is no catalog"):
        engine.register_iceberg_tables("shop")
