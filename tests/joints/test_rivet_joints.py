"""Rivet's keys of joints and checks. Where Rivet 0.1.18 can run a case, the expected rows are those that it gave."""

import sys

import pytest

import headrace
from tests.support.rivet import RivetProject, problems


@pytest.fixture
def shop(tmp_path, monkeypatch):
    return RivetProject(tmp_path, monkeypatch)


def test_a_sink_takes_columns_a_filter_and_a_limit(shop):
    columns = ["id", {"twice": "amount * 2"}]
    shop.sink("some", "orders", "db", columns=columns, filter="(id = 1 OR id = 3) AND orders.amount > 0 -- paid")
    shop.sink("few", "orders", "db", limit=2)
    assert shop.load().run().ok
    assert shop.rows('FROM "some"') == [(1, 200)]
    assert shop.rows("SELECT count(*) FROM few") == [(2,)]
    shop.sink("few", catalog="db", sql="FROM orders", limit=2)
    assert "A sink has SQL, or else" in problems(shop)[0].message


def test_a_checkpoint_is_written_with_the_sink_that_reads_it(shop):
    keys = "type: checkpoint, catalog: db, upstream: [orders], filter: id < 3"
    shop.write("joints/kept.yaml", f"{{{keys}, table: kept}}")
    shop.write("joints/grown.yaml", f"{{{keys}, table: grown, write_strategy: {{mode: append}}}}")
    shop.write("joints/aside.yaml", f"{{{keys}, table: aside}}")
    shop.sink("counts", catalog="db", sql="SELECT (SELECT count(*) FROM kept) k, (SELECT count(*) FROM grown) g")
    for _ in range(2):
        report = shop.load().run("counts")
    assert [(found.code, found.place.file) for found in report.diagnostics] == [("HR-122", "joints/grown.yaml")]
    assert shop.rows("FROM counts") == [(2, 2), (2, 2)]
    assert shop.load().run("counts", full_refresh=True).ok
    assert shop.rows("SELECT (SELECT count(*) FROM kept), (SELECT count(*) FROM grown)") == [(2, 4)]
    assert ("aside",) not in shop.rows("SHOW TABLES")


def test_audits_see_the_whole_table_after_the_write(shop):
    audits = ["unique(id)", "row_count(max=4, severity=warning)", "relationship(id, to=orders.id)"]
    shop.sink("stored", "orders", "db", quality={"audits": audits})
    headers = "-- rivet:catalog: bare\n-- rivet:table: all.csv\n-- rivet:audit:row_count: min=3, max=3\n"
    shop.write("sinks/file.sql", f"{headers}-- rivet:write_strategy: replace\nFROM orders")
    shop.write("out/other.csv", "1\n")
    shop.source("other", "bare", "other.csv")
    shop.catalog(bare={"type": "filesystem", "path": "out", "csv_header": False})
    assert shop.load().run().diagnostics == ()
    with pytest.raises(headrace.RunError) as raised:
        shop.load().run()
    failed, warned = raised.value.diagnostics
    assert failed.message.startswith("The rows of 'stored' are written, and the audit unique(id) fails on 'stored'")
    assert (failed.severity, warned.severity) == ("error", "warning")
    assert shop.rows("SELECT count(*) FROM stored") == [(6,)]


def test_checks_stand_beside_their_joint_or_name_it(shop):
    shop.write("joints/a.sql", "-- rivet:name: paid\n-- rivet:assert:not_null: id, amount\nFROM orders")
    shop.write("joints/a.yaml", "assertions: [{type: expression, sql: id > 1, expression: id > 1, severity: warning}]")
    shop.write("sinks/orders.sql", "-- rivet:catalog: db\n-- rivet:table: t\nFROM paid")
    shop.write("sinks/orders.yml", "- {type: row_count, max: 1, severity: warning, description: few}")
    old = "{type: freshness, column: day, max_age_hours: 25, severity: warning}"
    shop.write("quality/any.yaml", f"joint: orders\naudits: [{old}]\nassertions: [{{type: row_count}}]")
    types = "{id: int64, name: utf8, day: 'date32[day]'}"
    shop.write("quality/paid.yaml", f"- {{type: schema, columns: {types}}}")
    found = {(found.code, found.place.file) for found in shop.load().run().diagnostics}
    assert found == {
        ("HR-330", "joints/a.yaml"),
        ("HR-330", "sinks/orders.yml"),
        ("HR-330", "quality/any.yaml"),
        ("HR-113", "quality/any.yaml"),
    }


def test_mistakes_in_these_keys_are_errors(shop):
    shop.write("quality/a.yaml", "{joint: order, assertions: []}")
    shop.write("quality/orders.yaml", "audits: [unique(id)]")
    shop.write("joints/b.sql", "-- rivet:dialect: postgress\nFROM orders")
    shop.write("joints/c.sql", "-- rivet:dialect: mysql\nSELECT\n(1 FROM orders")
    shop.write("joints/d.sql", "-- rivet:fusion_strategy: fast\nFROM orders")
    shop.write("joints/e.yaml", "assertions: [unique(id)]")
    versions = {"mode": "scd2", "key_columns": ["id"], "valid_to_column": "VALID_FROM"}
    shop.sink("f", "orders", "db", write_strategy=versions)
    shop.sink("g", "orders", "db", write_strategy="append", merge_keys="id")
    messages = {found.place.file: found.message for found in problems(shop)}
    for file, words in {
        "quality/a.yaml": "no joint 'order'",
        "quality/orders.yaml": "'orders' is no sink",
        "joints/b.sql": "no dialect 'postgress'",
        "joints/c.sql": "cannot be translated from mysql",
        "joints/d.sql": "'fusion_strategy'",
        "joints/e.yaml": "no joint for 'e.yaml'",
        "sinks/f.yaml": "three different names",
        "sinks/g.yaml": "append takes no 'key_columns'",
    }.items():
        assert words in messages[file]


def test_a_dialect_version_columns_merge_keys_and_hints(shop):
    shop.write("rivet.yaml", "vars: {path: 'a\\'}")
    headers = "-- rivet:dialect: mysql\n-- rivet:eager: true\n-- rivet:fusion_strategy: cte\n"
    sql = 'SELECT `id`, "x" AS s, date_format(day, "%Y/%m") AS month, $path AS p FROM orders WHERE id = 1;'
    shop.write("joints/mine.sql", f"{headers}-- rivet:materialization_strategy: arrow\n{sql}")
    shop.sink("merged", "mine", "db", write_strategy="merge", merge_keys="id")
    names = {"valid_from_column": "since", "valid_to_column": "until", "is_current_column": "live"}
    shop.sink("versions", "mine", "db", write_strategy={"mode": "scd2", "key_columns": ["id"], **names})
    for _ in range(2):
        [notice] = shop.load().run().diagnostics
    assert notice.message.endswith("'eager', 'fusion_strategy', 'materialization_strategy'.")
    assert shop.rows("FROM merged") == [(1, "x", "2024/01", "a\\")]
    assert shop.rows("SELECT since IS NULL, until, live FROM versions") == [(False, None, True)]


def test_python_joints_written_for_rivet(shop, capsys):
    shop.write(
        "joints/first.py",
        """\
        # rivet:upstream: [orders]
        import asyncio
        from rivet_core.context import RivetContext
        from rivet_core.models import Material

        async def transform(material: Material, context: RivetContext | None = None) -> Material:
            await asyncio.sleep(0)
            assert isinstance(material, Material) and context.run_metadata["run_id"] and context.options == {}
            context.logger.info(f"{context.joint_name} has {material.num_rows} of {material.columns[0]}")
            return material.materialized_ref
        """,
    )
    shop.write(
        "joints/second.py",
        """\
        # rivet:upstream: [first]
        from __future__ import annotations

        def transform(inputs: dict[str, Material]):
            return inputs["first"].to_duckdb().filter("amount > 0").aggregate("sum(amount)::INT AS total")
        """,
    )
    shop.write("joints/third.py", "# rivet:upstream: orders\ndef transform(context): return context.to_spark()")
    assert shop.load().preview("second").table.to_pylist() == [{"total": 350}]
    assert "info first: first has 3 of id" in capsys.readouterr().err
    assert "rivet_core" not in sys.modules
    with pytest.raises(headrace.RunError, match="cannot take 'orders' as a Spark frame"):
        shop.load().preview("third")


def test_a_checkpoint_that_fails_stops_the_sinks_that_read_it(shop):
    shop.rows("CREATE TABLE kept (id BIGINT CHECK (id < 3)); SELECT 1")
    shop.write("sinks/z.yaml", "{type: checkpoint, catalog: db, table: kept, sql: SELECT id FROM orders}")
    shop.sink("after", "z", "local")
    shop.sink("beside", "orders", "local")
    assert "'after' was not written: it reads 'z', which failed" in problems(shop)[-1].message
    assert [path.parent.name for path in shop.root.glob("data/*/*.parquet")] == ["beside"]


def test_an_audit_names_a_column_of_the_rows_or_of_the_table(shop):
    audits = ["not_null(id, own, valid_from, __created_at)"]
    keys = {"audit_columns": True, "write_strategy": {"mode": "scd2", "key_columns": "id"}}
    shop.sink("stored", "orders", "db", quality={"audits": audits}, **keys)
    assert [found.message for found in problems(shop)] == [
        "A check on 'stored' uses the column 'own', which is not there."
    ]
    assert not (shop.root / "db.duckdb").exists()
    versions = "valid_from TIMESTAMPTZ, valid_to TIMESTAMPTZ, is_current BOOLEAN"
    shop.rows(f"CREATE TABLE stored (id BIGINT, own INTEGER DEFAULT 1, {versions}); SELECT 1")
    assert shop.load().run().ok
    shop.sink("stored", "orders", "db", quality={"audits": ["not_null(valid_from, __created_at)"]}, **keys)
    shop.write("tests/a.test.yaml", "{target: stored, inputs: {orders: {rows: [{id: 1}]}}}")
    assert shop.load().test().ok


def test_an_audit_reads_the_table_of_another_sink_and_no_quarantined_row(shop):
    shop.rows("CREATE TABLE old AS SELECT 9::BIGINT AS id; SELECT 1")
    aside = "-- rivet:assert: expression(amount > 0, severity=quarantine, catalog=local, table=aside)"
    shop.write("joints/paid.sql", f"{aside}\nFROM orders")
    shop.sink("old", catalog="db", sql="SELECT id FROM orders")
    audits = ["relationship(id, to=old.id)", "relationship(id, to=paid.id)"]
    shop.sink("new", catalog="db", sql="SELECT unnest([1, 3, 9]) AS id FROM paid", quality={"audits": audits})
    [failed] = [found.message for found in problems(shop) if found.severity == "error"]
    assert "for 4 rows" in failed


def test_a_missing_storage_stops_a_sink_that_it_audits_and_no_preview(shop):
    shop.catalog(far={"type": "glue"})
    shop.source("known", "far", "known")
    shop.sink("stored", "orders", "db", quality={"audits": ["relationship(id, to=known.id)"]})
    assert [found.code for found in problems(shop)] == ["HR-111"]
    assert not (shop.root / "db.duckdb").exists()
    assert shop.load().preview("orders").ok


def test_replications_run_beside_a_missing_storage(shop):
    shop.catalog(far={"type": "glue"})
    shop.write("replications/into.yaml", "{from: local, to: far}")
    shop.write("replications/out_of.yaml", "{from: far, to: db}")
    shop.write("replications/near.yaml", "{from: local, to: db}")
    assert sorted(found.message[:42] for found in problems(shop) if found.severity == "error") == [
        "'into.orders' cannot run. The catalog 'far",
        "'out_of' cannot run. The catalog 'far' nee",
    ]
    assert shop.rows("SELECT count(*) FROM orders") == [(3,)]
