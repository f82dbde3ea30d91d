"""JSON and Avro sinks, and the options of writers."""

import gzip
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from headrace.connectors.filesystem import FilesystemConnector
from headrace.connectors.filesystem.sink.joining import joined_arrays
from headrace.contract import Mode, ScanRequest, TableRef, Write
from tests.dataflows.test_dataflows import CONNECTIONS, Flows, from_csv
from tests.incremental.shop import codes, refused

VALUES = {
    "id": (pa.int64(), 2**63 - 1),
    "small": (pa.int8(), -128),
    "large": (pa.uint64(), 2**64 - 1),
    "real": (pa.float32(), 1.5),
    "exact": (pa.decimal128(38, 10), Decimal("-1234567890123456789012345678.0123456789")),
    "some text": (pa.string(), 'a"],\né'),
    "flag": (pa.bool_(), True),
    "day": (pa.date32(), date(1, 1, 1)),
    "clock": (pa.time64("us"), time(23, 59, 59, 999_999)),
    "local": (pa.timestamp("us"), datetime(1969, 12, 31, 23, 59, 59, 1)),
    "zoned": (pa.timestamp("us", "UTC"), datetime(9999, 12, 31, tzinfo=UTC)),
    "items": (pa.list_(pa.struct([("on", pa.date32())])), [{"on": date(2025, 1, 1)}, None]),
}
ROWS = pa.table({name: pa.array([value, None], kind) for name, (kind, value) in VALUES.items()})


class Files:
    def __init__(self, root) -> None:
        self.root, self.connector = root, FilesystemConnector({"path": "."}, root)

    def write(self, table: str, rows: pa.Table, mode: Mode = Mode.APPEND, by: tuple = (), **options) -> None:
        with self.connector.sink(TableRef(table, options=options), Write(mode, partition_by=by)) as sink:
            sink.commit([sink.stage(rows.to_reader())], None)

    def read(self, table: str, *columns: str) -> list[dict]:
        source = self.connector.source(TableRef(table))
        source.schema()
        with source.open() as snapshot:
            splits = snapshot.splits(source.plan(ScanRequest(columns)))
            return [row for split in splits for batch in snapshot.read(split) for row in batch.to_pylist()]


@pytest.fixture
def files(tmp_path) -> Files:
    return Files(tmp_path)


@pytest.mark.parametrize("form", ["json", "avro"])
def test_values_come_back(files, form):
    for table, by in (("folder", ()), ("parted", ("flag",)), (f"one.{form}", ())):
        files.write(table, ROWS[:1], by=by, format=form)
        files.write(table, ROWS[:0], Mode.REPLACE, by, format=form)
        for rows in (ROWS[:1], ROWS[:0], ROWS[1:]):
            files.write(table, rows, by=by, format=form)
    for table in ("folder", "parted"):
        assert sorted(files.read(table, *VALUES), key=lambda row: row["id"] is None) == ROWS.to_pylist()
    with (files.root / f"one.{form}").open("rb") as file:
        if form == "avro":
            assert list(fastavro.reader(file)) == ROWS.to_pylist()
        else:
            first, second = json.load(file, parse_float=Decimal)
            assert all(first[name] == VALUES[name][1] for name in ("id", "large", "exact", "some text"))
            assert second == dict.fromkeys(VALUES)


def test_what_avro_cannot_hold_is_refused(files):
    far = pa.array([2**31 - 1], pa.date32())
    for values in (
        far,
        pa.MapArray.from_arrays([0, 1], ["k"], far),
        pa.array([1], pa.time64("ns")),
        pa.array([[(1, 1)]], pa.map_(pa.int32(), pa.int32())),
    ):
        refused(lambda values=values: files.write("t.avro", pa.table({"v": values})), "HR-402")
    assert not (files.root / "t.avro").exists()


def test_arrays_are_joined_wherever_their_blocks_end():
    class Cut:
        def __init__(self, text: bytes) -> None:
            self.blocks = lambda: (text[at : at + 1] for at in range(len(text)))

    joined = b"".join(joined_arrays([Cut(b' [ {"a": ["] "]} ]\n'), Cut(b'[{"a": [[1] ]}]')]))
    assert json.loads(joined) == [{"a": ["] "]}, {"a": [[1]]}]


def test_json_lines_under_the_name_of_an_array_get_no_rows(files):
    (files.root / "t.json").write_text('{"id": 1}\n')
    assert "not one JSON array" in refused(lambda: files.write("t.json", ROWS), "HR-401")


def test_compressed_csv_with_no_header_gains_columns_and_types(files):
    options = {"format": "csv", "header": "false", "compression": "GZIP", "line_terminator": "\r\n", "quote_all": True}
    files.write("t", pa.table({"p": [1, 1], "a": [None, 1]}), by=("p",), **options)
    [part] = files.root.glob("t/p=1/part-*.csv.gz")
    assert gzip.decompress(part.read_bytes()) == b'\r\n"1"\r\n'
    files.write("t", pa.table({"p": [2], "a": [2], "b": [""]}), by=("p",), **options)
    assert [tuple(row.values()) for row in files.read("t", "p", "a", "b")] == [
        (1, None, None),
        (1, 1, None),
        (2, 2, ""),
    ]
    files.write("t", pa.table({"p": [3], "a": [2.5]}), by=("p",), **options)
    assert [row["a"] for row in files.read("t", "a")] == [None, 1, 2, 2.5]
    refused(lambda: files.write("t", pa.table({"p": [1], "a": [1]}), by=("p",), format="csv"), "HR-401")


def test_a_copy_takes_the_options(tmp_path):
    (source := tmp_path / "in.csv").write_bytes(b"id,name\n1,a\xffb\n")
    lossy = {"encoding": "utf8-lossy"}
    for mode in ("replace", "mirror"):
        result = headrace.copy(
            source, tmp_path / "bare.csv", mode=mode, options=lossy, to_options={"header": "false"}
        ).run()
        assert ((tmp_path / "bare.csv").read_text(), codes(result)) == ("1,a\ufffdb\n", [])
    assert not result.sinks[0].rows_written
    result = headrace.copy(source, tmp_path / "t.json", options=lossy, to_options={"compression": "snappy"}).run()
    assert (json.loads((tmp_path / "t.json").read_text()), codes(result)) == (
        [{"id": 1, "name": "a\ufffdb"}],
        ["HR-113"],
    )


def test_the_options_of_a_dataflow(tmp_path):
    def flow(name: str, connection: str, **configure) -> dict:
        source = {"configure": {"read_options": {"header": "true", "multiLine": "true"}}}
        return from_csv({}, source, {"connection_name": connection, "configure": configure}, name)

    shared = {"base_path": "out", "write_options": {"compression": "gzip"}, "merge_options": {"predicate": "false"}}
    connections = [
        *CONNECTIONS,
        *({"name": form, "format": form, "configure": shared} for form in ("parquet", "csv", "avro")),
    ]
    flows = Flows(tmp_path)
    flows.csv("a,b\n1,x\n")
    result = flows(
        flow("p", "parquet", write_options={"compression": "zstd", "compression_level": "9", "statistics": True}),
        flow("c", "csv", write_options={"sep": ";", "compression": "uncompressed", "quote": '"'}),
        flow("a", "avro"),
        connections=connections,
    ).run()
    [notice] = result.diagnostics
    assert notice.message.endswith("'multiLine', 'statistics'.")
    [parquet], [csv], [avro] = (tmp_path.glob(f"out/{name}/part-*") for name in "pca")
    assert pq.read_metadata(parquet).row_group(0).column(0).compression == "ZSTD"
    assert csv.read_text() == "a;b\n1;x\n"
    with avro.open("rb") as file:
        assert fastavro.reader(file).codec == "deflate"
    for options, code in [
        ({"replaceWhere": "a = 1"}, "HR-111"),
        ({"null_value": "NA"}, "HR-111"),
        ({"compression": "zip"}, "HR-104"),
        ({"compression_level": 99}, "HR-104"),
    ]:
        refused(flows(flow("p", "parquet", write_options=options), connections=connections).run, code)
