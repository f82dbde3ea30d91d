"""A replication never writes a table that it reads, however the two ends are spelled."""

import pytest

from tests.support.commands import in_process


def is_refused(*arguments):
    status, _, errors = in_process("mirror", *arguments, "--filter", "id = 1")
    return status == 2 and "HR-514" in errors


@pytest.mark.parametrize("flags", [(), ("--diff", "--repair")])
def test_postgres_under_another_host_name(postgres_server, flags):
    shop = postgres_server.create_database()
    shop.execute("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2)")
    assert is_refused(shop.url, shop.admin_url.replace("127.0.0.1", "localhost"), *flags)
    assert shop.execute("SELECT count(*) FROM orders") == [(2,)]


def test_postgres_through_its_search_path(postgres_server):
    shop = postgres_server.create_database()
    shop.execute(f"""CREATE SCHEMA sales; CREATE TABLE sales.orders AS SELECT 2 AS id;
        ALTER DATABASE {shop.name} SET search_path = public, sales""")
    assert is_refused(shop.url, shop.url)
    assert shop.execute("TABLE sales.orders") == [(2,)]


def test_mysql_through_another_default_database(mariadb_server):
    shop, other = mariadb_server.create_database(), mariadb_server.create_database()
    shop.execute("CREATE TABLE orders (id int PRIMARY KEY)", "INSERT INTO orders VALUES (2)")
    assert is_refused(other.url, shop.sink_url, "--table", f"{shop.name}.*")
    assert not is_refused(shop.url, other.sink_url)
    assert (len(shop.execute("SELECT * FROM orders")), other.execute("SELECT * FROM orders")) == (1, [])
