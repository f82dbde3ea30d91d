"""Many tables on few connections. The server itself refuses a role's connection past the limit."""

import json
import secrets

import pytest

import headrace

MANY = 110


@pytest.fixture
def limited(pg):
    """Returns the options of a catalog with this many connections, for a role that can have no more."""

    def catalog(most: int) -> dict:
        role = f"few_{secrets.token_hex(4)}"
        pg.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'few' CONNECTION LIMIT {most} IN ROLE pg_read_all_data")
        pg.execute(f"GRANT CREATE ON SCHEMA public TO {role}")
        stated = {} if most == 8 else {"max_connections": most}
        return {"type": "postgres", **pg.options, "user": role, "password": "few", **stated}

    return catalog


def tables(pg, count: int) -> list[str]:
    pg.execute("; ".join(f"CREATE TABLE t{n} AS SELECT {n} AS id" for n in range(count)))
    return [f"t{n}" for n in range(count)]


def test_a_union_of_110_incremental_tables(project, pg, limited):
    names = tables(pg, MANY)
    project.catalog(db=limited(8))
    for name in names:
        project.source(name, "db", watermark_columns="id")
    project.sink("together", sql=" UNION ALL ".join(f"FROM {name}" for name in names))
    project.load().run()
    pg.execute("INSERT INTO t109 VALUES (500)")
    project.load().run()
    assert sorted(project.output("together")["id"].to_pylist()) == [*range(MANY), 500]


def test_110_sinks_of_one_source(project, pg, limited):
    pg.execute(f"CREATE TABLE numbers AS SELECT generate_series(0, {MANY - 1}) AS id")
    project.catalog(db=limited(8))
    project.source("numbers", "db")
    for n in range(MANY):
        project.sink(f"s{n}", catalog="db", sql=f"FROM numbers WHERE id = {n}")
    project.load().run()
    assert pg.execute(" UNION ALL ".join(f"TABLE s{n}" for n in range(MANY)) + " ORDER BY 1") == [*zip(range(MANY))]


@pytest.mark.parametrize("most", [1, 2, 3])
def test_more_jobs_than_connections_from_a_database_into_itself(project, pg, limited, most):
    names = tables(pg, 6)
    project.catalog(db=limited(most))
    for name in names:
        project.source(name, "db", watermark_columns="id")
        project.sink(f"{name}_a", name, "db", table=f"{name}_copy")
    project.sink("t0_b", "t1", "db", table="t0_copy")
    project.load().run(jobs=8)
    pg.execute("INSERT INTO t1 VALUES (1), (7)")
    project.load().run(jobs=8)
    assert pg.execute("TABLE t0_copy ORDER BY 1") == [(0,), (1,), (1,), (7,)]
    assert pg.execute("TABLE t5_copy") == [(5,)]


def test_commands_that_only_read_keep_to_the_limit(project, pg, limited):
    pg.execute("; ".join(f"CREATE TABLE t{n} AS SELECT generate_series(1, 100000) AS id" for n in range(4)))
    project.catalog(db={**limited(2), "connections": 4, "split_rows": 1000})
    for n in range(4):
        project.source(f"t{n}", "db")
    project.joint("few", " UNION ALL ".join(f"(FROM t{n} WHERE id % 2 = 0 LIMIT 1)" for n in range(4)))
    assert project.load().preview("few").table.num_rows == 4
    assert project.load().read("t0").read_all().num_rows == 100_000


@pytest.mark.parametrize("is_chained", [False, True])
def test_dataflows_share_the_limit_of_their_connection(tmp_path, pg, limited, is_chained):
    names, options = tables(pg, 6), limited(2)
    url = f"postgresql://{options['user']}:few@{options['host']}:{options['port']}/{options['database']}"
    connections = [{"name": "db", "connection_type": "database", "configure": {"url": url, "max_connections": 2}}]
    flows = [
        {
            "name": name,
            "source": {"connection_name": "db", "table": "t0_copy" if is_chained and name != "t0" else name},
            "destination": {"connection_name": "db", "table": f"{name}_copy", "load_type": "append"},
        }
        for name in names
    ]
    (tmp_path / "flows.json").write_text(json.dumps({"connections": connections, "dataflows": flows}))
    headrace.load(tmp_path / "flows.json").run(jobs=6)
    assert [pg.execute(f"TABLE {name}_copy") for name in names] == [[(0 if is_chained else n,)] for n in range(6)]
