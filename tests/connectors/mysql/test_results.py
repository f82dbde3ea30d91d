"""Rows that are taken from the bytes of a result are those that the driver finds in them."""

import io
from contextlib import closing

import pyarrow as pa
import pymysql
import pytest
from pymysql.cursors import SSCursor

from headrace.connectors.database.columns import SqlColumn
from headrace.connectors.database.select import Statement
from headrace.connectors.mysql.result import Block, read_result, split_columns
from headrace.connectors.mysql.server import MySQLServer
from tests.support.mariadb import global_setting, numbers

PACKET = 2**24 - 1


@pytest.fixture
def connection(db, tmp_path):
    with (
        global_setting(db.execute, "max_allowed_packet", str(64 << 20)),
        closing(MySQLServer.of(db.options, tmp_path).connect()) as connection,
    ):
        yield connection


def batches(connection, sql):
    with connection.driver.cursor(SSCursor) as cursor:
        cursor.execute(sql)
        columns = tuple(SqlColumn(field=pa.field(name, pa.binary())) for name, *_ in cursor.description)
        yield from read_result(connection, Statement(sql, columns))


def check(connection, sql):
    found = []
    connection.count_afresh()
    for batch in batches(connection, sql):
        batch.validate(full=True)
        found += zip(*batch.to_pydict().values(), strict=True)
    size = connection.bytes_received
    with connection.driver.cursor() as cursor:
        cursor.execute(sql)
        is_same = found == list(cursor.fetchall())
    assert is_same
    assert connection.bytes_received == 2 * size
    return found


def of_lengths(*lengths):
    """A derived table whose column `v` has values of these lengths, made of the byte that ends a result."""
    rows = " UNION ALL ".join(f"SELECT {length} AS n" for length in lengths)
    return f"(SELECT repeat(x'FE', n) AS v FROM ({rows}) lengths) t"


def test_values_of_every_form_of_length(connection):
    values = of_lengths("NULL", 0, 1, 250, 251, 252, 255, 256, 65_000, 65_535, 65_536, 0, "NULL", 3)
    found = check(connection, f"SELECT v AS a, x'FFFB' AS b, NULL AS c, v AS d FROM {values}")
    assert len(found) == 14
    check(connection, f"SELECT v FROM {values}")
    assert check(connection, f"SELECT v FROM {values} WHERE FALSE") == []


@pytest.mark.parametrize("length", [PACKET - 5, PACKET - 4, PACKET, PACKET + 1])
def test_a_row_around_the_size_of_a_packet(connection, length):
    """The second length fills a packet, so an empty one follows. The last makes a row start with 0xFE."""
    found = check(connection, f"SELECT v FROM {of_lengths(1, length, 2)}")
    assert [len(value) for (value,) in found] == [1, length, 2]


def test_many_short_rows(connection):
    found = check(connection, f"SELECT IF(seq % 3, seq, NULL) AS a, '' AS b FROM {numbers(40_000)}")
    assert len(found) == 40_000


def test_a_read_from_the_socket_may_end_anywhere(connection):
    for size in range(1, 40):
        connection.driver._rfile = io.BufferedReader(connection.driver._rfile.detach(), size)
        check(connection, f"SELECT v FROM {of_lengths(0, 1, 'NULL', 2, 3, 251, 0, 0, 0, 4, 'NULL')}")


def test_an_error_after_some_rows_is_the_drivers_and_leaves_the_connection_usable(db, connection):
    db.execute(f"CREATE TABLE t (seq INT PRIMARY KEY) AS SELECT seq FROM {numbers(900)}")
    sql = "SELECT seq, 9223372036854775000 + seq AS n FROM t ORDER BY seq"
    with pytest.raises(pymysql.MySQLError, match="out of range") as expected:
        connection.rows(sql)
    with pytest.raises(type(expected.value)) as found:
        list(batches(connection, sql))
    assert found.value.args == expected.value.args
    assert connection.rows("SELECT 1") == [("1",)]


def test_a_packet_out_of_sequence_is_left_to_the_driver():
    packets = b"".join(b"\x02\0\0%c\x01a" % number for number in (255, 0, 2, 3))
    assert Block().add_packets(packets, 255) == (12, 1)


@pytest.mark.parametrize("row", [b"", b"\x01a", b"\x01a\x05b", b"\x01a\x01bc", b"\0\xfc\x01", b"\0\xfe" + b"\xff" * 8])
def test_a_row_that_does_not_fit_its_columns_is_an_error(row):
    block = Block()
    block.add_row(row)
    with pytest.raises(pymysql.OperationalError, match="does not fit"):
        list(split_columns(block, 2))
