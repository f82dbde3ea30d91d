"""Rows that change with no row event in the binlog make their table be compared, and no other."""

import pytest

from tests.logs.binlog_reader import Reader, reading
from tests.support.mariadb import HOST, PASSWORD


@pytest.fixture
def reader(log_mariadb):
    with reading(log_mariadb) as opened:
        yield opened


def test_ddl_costs_a_comparison_of_the_tables_that_it_names(reader):
    here, other = reader.database.name, reader.database.server.create_database()
    with reader.setting("innodb_file_per_table", 1):
        reader.execute("CREATE TABLE parts (id int PRIMARY KEY, v int) PARTITION BY HASH (id) PARTITIONS 2")
    reader.execute("CREATE TABLE `é``x` (id int)", "CREATE TABLE `a``b` (id int)")
    for table in ("parts", "é`x", "a`b"):
        reader.follow(table)
    reader.start("t", "u")
    cases = [
        (["/* why */ -- so\n truncate t"], {"t"}),
        (["--\n-- why\n--\nTRUNCATE t", "#\nTRUNCATE u"], {"t", "u"}),
        (["/*!40000 TRUNCATE*//*!40000t*/"], {"t"}),
        (["RENAME TABLE t TO swap, u TO t, swap TO u"], {"t", "u"}),
        (["DROP TABLE u", "CREATE TABLE u LIKE parts", "ALTER TABLE u REMOVE PARTITIONING"], {"u", "parts"}),
        (["ALTER TABLE parts EXCHANGE PARTITION p0 WITH TABLE u"], {"u", "parts"}),
        (["ALTER TABLE parts TRUNCATE PARTITION p1", "TRUNCATE `a``b`"], {"parts", "a`b"}),
        (["INSERT INTO t VALUES (1, 1)", "ALTER TABLE t ADD w text FIRST", "ALTER TABLE t DROP w"], {"t"}),
        (["SET NAMES latin1", b"TRUNCATE `\xe9``x`", "SET NAMES utf8mb4"], {"é`x"}),
        ([f"USE {other.name}", f"TRUNCATE {here}.u", f"USE {here}"], {"u"}),
        (["SET sql_log_bin = 0", "ALTER TABLE u ADD w int", "SET sql_log_bin = 1"], {"u"}),
        ([f"USE {other.name}", "CREATE TABLE t (id int)", "INSERT INTO t VALUES (1)", f"USE {here}"], set()),
        (["CREATE TABLE tt AS SELECT * FROM t", "CREATE VIEW shown AS SELECT * FROM t", "ANALYZE TABLE t"], set()),
        (["CREATE USER t", "GRANT SELECT ON t TO t", "DROP USER t", "DROP TABLE tt", "FLUSH TABLES"], set()),
        (["CREATE TABLE form (`select` enum('select', 'values (all)'))"], set()),
        (["CREATE TABLE sunk (`values` int COMMENT 'größte #') COMMENT '[headrace 3fa8]'"], {"é`x"}),
    ]
    for statements, expected in cases:
        with reader.setting("innodb_file_per_table", 1):
            reader.execute(*statements)
        assert reader.compared() == expected, statements
    assert reader.compared() == set()


def test_a_logged_statement_may_have_changed_any_table(reader):
    reader.execute(
        "CREATE TABLE other (id int)",
        "CREATE TRIGGER copies AFTER INSERT ON other FOR EACH ROW INSERT INTO t VALUES (NEW.id, 0)",
        "CREATE FUNCTION f() RETURNS int DETERMINISTIC BEGIN UPDATE t SET v = v + 1; RETURN 1; END",
    )
    reader.start("t")
    statements = ["INSERT INTO other VALUES (1)", "SELECT f()"]
    if reader.is_mariadb:
        statements += ["CREATE TABLE made (`'` int) SELECT f() AS `'`", "CREATE TABLE listed AS VALUES (f())"]
        statements += ["CREATE TABLE noted /* ' */ SELECT f() /* ' */"]
    for statement in statements:
        reader.execute("SET binlog_format = STATEMENT", statement)
        assert reader.keys() == {"t": "a session has logged a statement in place of its rows"}, statement
    reader.execute("SET binlog_format = ROW", "INSERT INTO other VALUES (2)")
    assert reader.keys() == {"t": [2]}


def test_a_cascade_costs_a_comparison_only_when_a_parent_may_have_set_it_off(reader):
    def child(name: str, parent: str, rules: str) -> str:
        return f"CREATE TABLE {name} (id int PRIMARY KEY, p int UNIQUE, FOREIGN KEY (p) REFERENCES {parent} {rules})"

    far = reader.database.server.create_database()
    top = f"{far.name}.`the (top)`"
    reader.execute(f"CREATE TABLE {top} (v int, id int PRIMARY KEY)", f"INSERT INTO {top} VALUES (0, 1), (0, 2)")
    tables = {
        "gone": (f"{top} (id)", "ON DELETE CASCADE ON UPDATE CASCADE"),
        "nulled": ("gone (id)", "ON DELETE SET NULL"),
        "deep": ("nulled (p)", "ON UPDATE CASCADE"),
        "plain": (f"{top} (id)", ""),
        "tree": ("tree (id)", "ON DELETE CASCADE"),
    }
    for name, (parent, rules) in tables.items():
        reader.execute(child(name, parent, rules))
        reader.follow(name)
    reader.read()
    reader.execute(*(f"INSERT INTO {name} VALUES (1, 1)" for name in ("gone", "nulled", "deep", "tree")))
    reader.execute(f"UPDATE {top} SET v = 1", "INSERT INTO tree VALUES (2, NULL)", "UPDATE tree SET p = 2 WHERE id = 2")
    assert reader.compared() == set()
    reader.execute(f"UPDATE {top} SET id = 3 WHERE id = 1")
    assert reader.compared() == {"gone"}
    reader.execute(f"DELETE FROM {top}", "DELETE FROM tree")
    assert reader.compared() == {"gone", "nulled", "deep", "tree"}
    with reader.setting("sql_mode", "ANSI_QUOTES"), reader.setting("sql_quote_show_create", 0):
        assert reader.compared() == set()


def test_what_the_binlog_cannot_serve_has_an_obstacle(reader):
    tables = {
        "plain": ("TABLE plain (id int)", None),
        "seen": ("VIEW seen AS SELECT * FROM plain", "view"),
        "isam": ("TABLE isam (id int) ENGINE=MyISAM", "MyISAM"),
        "virt": ("TABLE virt (n int, id int AS (n + 1))", "virtual column 'id'"),
        "real": ("TABLE `real` (id double)", "type double"),
        "emoji": ("TABLE emoji (id enum('😀', 'a'))", "type enum"),
    }
    if reader.is_mariadb:
        tables["kept"] = ("TABLE kept (id int) WITH SYSTEM VERSIONING", "system-versioned")
        tables["aging"] = ("TABLE aging (id int, d date, age int AS (datediff(now(), d)))", "change by itself")
        with reader.setting("mysql56_temporal_format", 0):
            reader.execute("CREATE TABLE of_old (at datetime(3), id int)")
        tables["of_old"] = ("TABLE IF NOT EXISTS of_old (id int)", "'at' has a format of MariaDB 5.3")
    for name, (definition, _) in tables.items():
        reader.execute(f"CREATE {definition}")
        reader.follow(name)
    obstacles = reader.begin().obstacles(reader.subscriptions)
    reader.read()
    for (_, words), obstacle, found in zip(tables.values(), obstacles, reader.keys().values(), strict=True):
        assert (obstacle, found) == (None, []) if words is None else words in obstacle and found == obstacle


def test_a_user_who_cannot_see_a_parent_or_a_column_compares(reader):
    user = f"narrow_{reader.database.name}"
    account = f"{user}@'{HOST}'"
    reader.execute(
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)",
        "CREATE TABLE part (secret int, id int)",
        f"CREATE USER {account} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}",
        f"GRANT SELECT ON child TO {account}",
        f"GRANT SELECT (id) ON part TO {account}",
    )
    narrow = Reader(reader.database, user=user)
    with narrow.session:
        narrow.follow("child")
        narrow.follow("part")
        narrow.read()
        assert all("hidden from a user" in reason for reason in narrow.keys().values())
