"""The keys that the binlog gives are those that a plain read gives."""

import pytest

from tests.logs.binlog_reader import reading
from tests.support.mariadb import numbers

TEXTS = "'', 'a', 'A', 'b ', ' c', 'Köln', 'd\\0'"
KEYS = {
    "tinyint": "-128, 0, 127",
    "tinyint unsigned": "0, 255",
    "smallint": "-32768, 32767",
    "mediumint": "-8388608, -1, 8388607",
    "mediumint unsigned": "16777215",
    "int(5) unsigned zerofill": "7, 4294967295",
    "bigint": "-9223372036854775808, 9223372036854775807",
    "bigint unsigned": "18446744073709551615",
    "decimal(5,2)": "-999.99, -0.01, 0, 1.5",
    "decimal(9,9)": "-0.999999999, 0.000000001",
    "decimal(18,0)": "-999999999999999999, 1000000000",
    "decimal(38,11)": "-123456789012345678901234567.00000000001, 0.1",
    "decimal(65,30)": "-12345678901234567890.123456789012345678, 0",
    "bit(1)": "0, 1",
    "bit(11)": "1, 2047",
    "bit(64)": "18446744073709551615, 258",
    "year": "0, 1901, 2155",
    "date": "'0001-01-01', '2024-02-29', '9999-12-31'",
    "time": "'00:00:00', '23:59:59'",
    "time(1)": "'00:00:00.1'",
    "time(4)": "'12:34:56.7891'",
    "time(6)": "'23:59:59.999999'",
    "datetime": "'1000-01-01', '9999-12-31 23:59:59'",
    "datetime(3)": "'2024-03-31 02:30:00.001'",
    "datetime(6)": "'1969-12-31 23:59:59.999999'",
    "timestamp": "'1970-01-01 00:00:01', '2038-01-19 03:14:07'",
    "timestamp(5)": "'2024-10-27 01:30:00.00001'",
    "char(5)": TEXTS,
    "char(255)": TEXTS + ", repeat('😀', 255)",
    "varchar(10)": TEXTS + ", '😀'",
    "varchar(300)": "repeat('é', 300)",
    "char(5) charset latin1": TEXTS + ", '€', _latin1 x'81'",
    "varchar(5) charset cp1251": "'Мир', ''",
    "varchar(5) charset sjis": "'表示', '\\\\~'",
    "char(5) charset utf16": TEXTS + ", '😀', '†'",
    "char(5) charset utf32": TEXTS,
    "varchar(5) charset utf8mb3": TEXTS,
    "tinytext": TEXTS,
    "longtext charset latin1": TEXTS,
    "binary(4)": "'', x'0100', x'ff202020'",
    "varbinary(4)": "'', x'0100', x'ff20'",
    "mediumblob": "x'00ff'",
    "enum('a','it''s','b\\\\c','é,)','x\\ny') charset latin1": "1, 2, 3, 4, 5",
    f"enum({','.join(repr(f'v{n}') for n in range(300))})": "1, 300",
    f"set({','.join(repr(f'v{n}') for n in range(20))})": "0, 1, 524293",
}
MARIADB_KEYS = {
    "uuid": "'123e4567-e89b-12d3-a456-426614174000', '01890a5d-ac96-774b-bcce-b302099a8000', "
    "'00000000-0000-0000-0000-000000000000', 'f47ac10b-58cc-4372-0567-0e02b2c3d400'",
    "inet6": "'::', '2001:db8:0:1:1:1:1:0', '::ffff:1.2.3.4'",
    "inet4": "'10.0.0.0', '255.1.2.3'",
}


@pytest.fixture
def reader(log_mariadb):
    with reading(log_mariadb) as opened:
        yield opened


def test_a_key_of_each_type_is_as_a_plain_read_gives_it(reader):
    kinds = KEYS | (MARIADB_KEYS if reader.is_mariadb else {})
    for number, kind in enumerate(kinds):
        reader.execute(f"CREATE TABLE t{number} (other {kind} NULL, id {kind} NULL, last int)")
        reader.follow(f"t{number}")
    reader.execute("CREATE TABLE wider (id int)")
    reader.follow("wider", types={"id": "DECIMAL(20,2)"})
    reader.read()
    reader.execute("INSERT INTO wider VALUES (-3)")
    for number, values in enumerate(kinds.values()):
        each = values.replace("repeat('😀', ", "repeat('😀',").replace("repeat('é', ", "repeat('é',").split(", ")
        reader.execute(f"INSERT INTO t{number} VALUES {', '.join(f'({v}, {v}, 1)' for v in [*each, 'NULL'])}")
    for (table, found), kind in zip(reader.read().items(), [*kinds, "types"], strict=True):
        assert found.keys is not None, (kind, found.reason)
        assert found.keys.schema == reader.tables[table][1]
        expected = {row["id"] for row in reader.plain_keys(table)}
        assert sorted(found.keys[0].to_pylist(), key=repr) == sorted(expected, key=repr), kind


def test_a_key_that_no_read_could_give_means_a_comparison(reader):
    values = {"date": "'0000-00-00'", "time": "'-00:00:01'", "time(2)": "'24:00:00'", "timestamp": "0"}
    values["datetime"] = "'2024-00-01'"
    for number, kind in enumerate(values):
        reader.execute(f"CREATE TABLE t{number} (id {kind} NULL)")
        reader.follow(f"t{number}")
    reader.read()
    reader.execute(*(f"INSERT INTO t{number} VALUES ({value})" for number, value in enumerate(values.values())))
    assert set(reader.keys().values()) == {"the log has a key that no filter can hold"}


@pytest.mark.parametrize("image", ["FULL", "NOBLOB", "MINIMAL"])
def test_old_and_new_keys_are_found_behind_other_columns(reader, image):
    others = "f float, d double, g point, j json, k json, b blob, hidden int INVISIBLE, virt int AS (n + 1)"
    index = "UNIQUE (b)" if reader.is_mariadb else "KEY ((n * 2))"
    others += ", z varchar(500) COMPRESSED, y text COMPRESSED" if reader.is_mariadb else ""
    reader.execute(f"CREATE TABLE t ({others}, s varchar(9), id int, n int, PRIMARY KEY (id, s), {index})")
    reader.execute("CREATE TABLE by_n (id int PRIMARY KEY, n int, b blob)", "INSERT INTO by_n VALUES (1, 5, '')")
    reader.follow("t", "id", "s")
    reader.follow("by_n", "n")
    reader.execute("CREATE TABLE made (n int, id int AS (n + 1) STORED, b blob)", "INSERT INTO made (n) VALUES (1)")
    reader.follow("made")
    reader.read()
    reader.execute(f"SET binlog_row_image = {image}")
    if not reader.is_mariadb:
        reader.execute("SET binlog_row_value_options = PARTIAL_JSON")
    rows = ", ".join(f"(1, 2, POINT(1, 2), JSON_OBJECT('a', repeat('x', 99)), '{n}', {n}, 'a', {n})" for n in range(6))
    reader.execute(f"INSERT INTO t (f, d, g, k, b, hidden, s, id) VALUES {rows}")
    if reader.is_mariadb:
        reader.execute("UPDATE t SET z = repeat('z', 500), y = repeat('y', 900)")
    assert reader.keys() == {"t": [0, 1, 2, 3, 4, 5], "by_n": [], "made": []}
    reader.execute(
        "UPDATE t SET id = 10 WHERE id = 0",
        "UPDATE t SET k = JSON_SET(k, '$.a', 1), s = IF(id = 1, 'b', s) WHERE id IN (1, 2)",
        "DELETE FROM t WHERE id = 3",
        "UPDATE by_n SET n = 6",
        "UPDATE made SET n = 2",
    )
    changes = reader.read()
    found = {(row["id"], row["s"]) for row in changes["t"].keys.to_pylist()}
    assert found == {(0, "a"), (10, "a"), (1, "a"), (1, "b"), (2, "a"), (3, "a")}
    assert sorted(changes["made"].keys[0].to_pylist()) == [2, 3]
    if image == "MINIMAL":
        assert changes["by_n"].keys is None and "binlog_row_image" in changes["by_n"].reason
    else:
        assert sorted(changes["by_n"].keys[0].to_pylist()) == [5, 6]


def test_compressed_events_and_those_without_checksums_are_read(reader):
    reader.start("t", "u")
    with reader.setting(*(("log_bin_compress", 1) if reader.is_mariadb else ("binlog_row_metadata", "FULL"))):
        if not reader.is_mariadb:
            reader.execute("SET binlog_transaction_compression = ON", "SET binlog_rows_query_log_events = ON")
        reader.execute(f"INSERT INTO t SELECT seq, 0 FROM {numbers(3000)}", "UPDATE t SET id = -id WHERE id <= 100")
        with reader.setting("binlog_checksum", "NONE"):
            reader.execute("DELETE FROM t WHERE id > 2000", f"TRUNCATE /* {'long ' * 99} */ u")
        reader.execute("INSERT INTO t VALUES (0, 0)")
    keys = reader.keys()
    assert keys["t"] == list(range(-100, 3001)) and "TRUNCATE" in keys["u"]
    assert reader.keys() == {"t": [], "u": []}


def test_a_row_larger_than_a_packet_is_read(reader):
    reader.execute("CREATE TABLE t (a longblob, b longblob, id int PRIMARY KEY)")
    reader.follow("t")
    reader.read()
    reader.execute("INSERT INTO t VALUES (repeat('a', 9000000), repeat('b', 9000000), 7)")
    assert reader.keys() == {"t": [7]}


def test_a_large_transaction_is_not_decoded_to_its_end(reader):
    reader.execute("CREATE TABLE t (id varchar(700) charset ascii)")
    reader.follow("t")
    reader.start("u")
    reader.execute(f"INSERT INTO t SELECT lpad(seq, 400, 'x') FROM {numbers(50_000)}", "INSERT INTO u VALUES (1, 1)")
    changes = reader.read()
    assert changes["t"].keys is None and changes["t"].bytes_read < 10_000_000
    assert changes["u"].keys.to_pylist() == [{"id": 1}]
    assert [found.bytes_read for found in reader.read().values()] == [0, 0]
