import datetime as dt
import io
import uuid
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from headrace.errors import Code
from tests.connectors.filesystem.support import fails, put, read

POINT = {"type": "record", "name": "point", "namespace": "geo", "fields": [{"name": "x", "type": "int"}]}
CHAIN = {"type": "record", "name": "link", "fields": [{"name": "next", "type": ["null", "link"]}]}
MOMENT = dt.datetime(1969, 12, 31, 23, 59, 59, 999000, dt.UTC)


def avro(rows, codec="null", sync_interval=16_000, **types):
    schema = {"type": "record", "name": "row", "fields": [{"name": key, "type": kind} for key, kind in types.items()]}
    content = io.BytesIO()
    fastavro.writer(content, schema, rows, codec, sync_interval)
    return content.getvalue()


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        (["int", "long", "null"], [1, 2**62, None], None),
        (["null", "long", "double", "string"], [2**62 + 1, 0.1, "x", None], [str(2**62 + 1), "0.1", "x", None]),
        ({"type": "enum", "name": "level", "symbols": ["low", "high"]}, ["high"], None),
        ({"type": "fixed", "name": "two", "size": 2}, [b"\0\xff"], None),
        ({"type": "array", "items": ["null", POINT]}, [[{"x": 1}, None], []], None),
        ({"type": "map", "values": "long"}, [{"a": 1}], [[("a", 1)]]),
        (CHAIN, [{"next": {"next": None}}], ['{"next":{"next":null}}']),
        (logical("string", "uuid"), [uuid.UUID(int=7)], [str(uuid.UUID(int=7))]),
        (logical("int", "date"), [dt.date(1, 1, 1)], None),
        (logical("int", "time-millis"), [dt.time(23, 59, 59, 999000)], None),
        (logical("long", "timestamp-millis"), [MOMENT], None),
        (logical("long", "timestamp-nanos"), [-1_000_000], [MOMENT]),
        (logical("long", "unheard-of"), [7], None),
        (logical("bytes", "decimal", precision=18, scale=2), [Decimal("1234567890123456.78")], None),
        (logical("bytes", "decimal", precision=50, scale=2), [Decimal("1" * 48 + ".25")], ["1" * 48 + ".25"]),
    ],
    ids=range(15),
)
def test_types(tmp_path, kind, values, expected):
    put(tmp_path, "t.avro", avro([{"v": value} for value in values], v=kind))
    assert read(tmp_path, "t").columns == {"v": expected or values}


def test_files_of_every_codec_are_matched_by_name(tmp_path):
    for number, codec in enumerate(("bzip2", "deflate", "snappy", "xz", "zstandard")):
        put(tmp_path, f"t/{codec}.avro", avro([{"id": number}], codec, id="int"))
    put(tmp_path, "t/zz.avro", avro([{"a": {"x": 1}, "b": {"x": 2}, "id": 2**40}], a=POINT, b="geo.point", id="long"))
    put(tmp_path, "t/no_rows.avro", avro([], id="int"))
    assert read(tmp_path, "t", columns=["id", "b"]).columns == {"id": [*range(5), 2**40], "b": [*[None] * 5, {"x": 2}]}


def test_a_limit_stops_the_read(tmp_path):
    path = put(tmp_path, "t.avro", avro([{"id": number} for number in range(100_000)], id="long"))
    found = read(tmp_path, "t", limit=3)
    assert found.table == pa.table({"id": [0, 1, 2]})
    assert found.meter.bytes_read < path.stat().st_size / 5


@pytest.mark.parametrize("codec", ["null", "snappy"])
def test_a_file_cut_anywhere_but_between_blocks_names_itself(tmp_path, codec):
    content = avro([{"id": 1}] * 140, codec, 70, id="long")
    for end in range(1, len(content)):
        if not content[:end].endswith(content[-16:]):
            put(tmp_path, "t.avro", content[:end])
            with fails(Code.BAD_FILE, "t.avro"):
                read(tmp_path, "t")


@pytest.mark.parametrize("codec", ["deflate", "snappy", "zstandard"])
def test_a_corrupt_block_names_its_file(tmp_path, codec):
    content = avro([{"id": number} for number in range(100)], codec, id="long")
    start = content.index(content[-16:]) + 20
    put(tmp_path, "t.avro", content[:start] + b"\xff" * 8 + content[start + 8 :])
    with fails(Code.BAD_FILE, "t.avro"):
        read(tmp_path, "t")
