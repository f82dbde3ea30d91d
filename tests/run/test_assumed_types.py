"""A run that reads text once, under the types of a sample, ends as one that takes the types of all values first."""

import math
import shutil
from dataclasses import replace
from random import Random

import pyarrow.parquet as pq
import pytest

import headrace
from headrace.connectors.filesystem import source
from headrace.connectors.filesystem.csv import blocks
from headrace.errors import Code
from headrace.run import job
from tests.support import awkward_json

USUAL = {
    "integer": lambda random: str(random.randint(-99, 999)),
    "fraction": lambda random: f"{random.uniform(-99, 99):.2f}",
    "thousands": lambda random: f"{random.randint(1, 9)}.{random.randint(100, 999)}",
    "date": lambda random: f"2024-{random.randint(1, 12):02}-{random.randint(1, 28):02}",
    "day or month": lambda random: f"{random.randint(1, 12):02}/{random.randint(1, 12):02}/2024",
    "moment": lambda random: f"2024-01-31 10:00:{random.randint(10, 59)}",
    "truth": lambda random: random.choice(["true", "False"]),
    "yes": lambda _: "yes",
    "words": lambda random: random.choice(["a", "b c", '"d;e,f"', '"g""h"', '"two\nlines"', 'i"j', '""', ""]),
    "nothing": lambda _: "",
}
LATE = [
    *(
        "7",
        "007",
        "+7",
        "-0",
        " 7",
        "7 ",
        "0x1F",
        "1e3",
        "2.5",
        "2.",
        ".5",
        '"2,5"',
        '"1,234.5"',
        "nan",
        "-inf",
        "1e999",
    ),
    *(
        "9" * 15,
        "9" * 19,
        "9" * 40,
        "0." + "1234567890" * 2,
        "123456789012345.678",
        "n/a",
        "",
        '""',
        '"7"',
        "no",
        "TRUE",
    ),
    *("2023-02-29", "2024-02-29", "0000-01-01", "1500-01-01", "2024/01/31", "25/01/2024", "01/25/2024", "01/02/24"),
    *("2024-01-31 10:00", "2024-01-31T10:00:00Z", "2024-01-31 10:00:00.123456789", "Köln", '"open', '"a"b', '"\r\n"'),
]
SINKS = [
    {"upstream": "t"},
    {"upstream": "t"},
    {"sql": "SELECT id, a FROM t WHERE id > 5"},
    {"sql": "SELECT * FROM t LIMIT 3"},
    {"sql": "SELECT count(*) AS n FROM t"},
    {"sql": "SELECT id, a + 1 AS more FROM t"},
    {"sql": "SELECT id, upper(a) AS big FROM t"},
    {"sql": "SELECT *, CASE WHEN id = 4 THEN error('refused') END AS no FROM t"},
    {"sql": "SELECT * FROM t WHERE __file_name = '0.csv'"},
]
OPTIONS = [{}] * 6 + [{"null_values": "n/a"}, {"keep_empty_rows": True}, {"types": {"a": "DOUBLE"}}, {"decimal": ","}]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_BYTES", 600)
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 1_500)
    monkeypatch.setattr(source, "_SAMPLE_BYTES", 0)


@pytest.fixture
def starts(monkeypatch) -> list:
    """Gains an item whenever a job starts."""
    found, open_sinks = [], job.open_sinks
    monkeypatch.setattr(job, "open_sinks", lambda work: found.append(work.job) or open_sinks(work))
    return found


def awkward_file(random: Random, kinds: list[str]) -> bytes:
    delimiter, end, trail = random.choice(",,;"), random.choice(["\n", "\n", "\r\n"]), [""] * (random.random() < 0.15)
    rows = [[str(number), *(USUAL[kind](random) for kind in kinds), *trail] for number in range(random.randint(5, 500))]
    for _ in range(random.choice([0, 1, 1, 2])):
        row = random.choice(rows[len(rows) // 2 :])
        row[random.randrange(1, len(row))] = random.choice(LATE)
    if random.random() < 0.3:
        odd = random.choice([[""] * len(rows[0]), [], [" "], ["1", "2"], ["Total", *rows[0][1:]], ["", *rows[0][1:]]])
        rows.insert(random.choice([len(rows), len(rows) * 3 // 4]), odd)
    text = end.join(delimiter.join(row) for row in [["id", "a", "b", *trail], *rows]) + random.choice([end, end, ""])
    return text.encode(random.choice(["utf-8", "cp1252"]))


def outcome(project) -> tuple:
    """What a run reports and writes, less its times."""
    shutil.rmtree(project.root / "out", ignore_errors=True)
    try:
        report = project.load().run()
    except headrace.HeadraceError as error:
        return type(error), error.diagnostics, list(project.root.glob("out/**/*.parquet"))
    tables = [pq.ParquetFile(path).read() for path in sorted(project.root.glob("out/**/*.parquet"))]
    scans = [replace(scan, seconds=0, bytes_read=scan.limit or scan.bytes_read) for scan in report.scans]
    return report.diagnostics, scans, report.sinks, [(table.schema, str(table.to_pydict())) for table in tables]


def compare(project, monkeypatch) -> tuple:
    in_one_pass = outcome(project)
    with monkeypatch.context() as patch:
        patch.setattr(source, "_SAMPLE_BYTES", math.inf)
        assert in_one_pass == outcome(project)
    return in_one_pass


@pytest.mark.parametrize("seed", range(30))
def test_one_pass_gives_the_rows_types_warnings_and_errors_of_two(project, monkeypatch, seed):
    random = Random(seed)
    kinds = random.choices(list(USUAL), k=2)
    (project.root / "in" / "t").mkdir(parents=True)
    for number in range(random.choice([1, 1, 2])):
        (project.root / "in" / "t" / f"{number}.csv").write_bytes(awkward_file(random, kinds))
    project.catalog(files={"type": "filesystem", "path": "in"})
    project.source("t", "files", options=random.choice(OPTIONS))
    project.sink("copied", **random.choice(SINKS))
    compare(project, monkeypatch)


@pytest.mark.parametrize("seed", range(16))
def test_so_does_one_pass_over_json(project, monkeypatch, seed):
    random = Random(seed)
    kinds = random.choices(list(awkward_json.USUAL), k=2)
    (project.root / "in" / "t").mkdir(parents=True)
    for number in range(random.choice([1, 1, 2, 3])):
        (project.root / "in" / "t" / f"{number}.json").write_bytes(awkward_json.awkward_json(random, kinds).encode())
    project.catalog(files={"type": "filesystem", "path": "in"})
    project.source("t", "files", options=random.choice([*OPTIONS[:7], {"types": {"a": "DOUBLE"}}]))
    project.sink("copied", **random.choice([*SINKS[:-1], {"sql": "SELECT * FROM t WHERE __file_name = '1.json'"}]))
    compare(project, monkeypatch)


def numbers(project, late: str, name: str = "t") -> None:
    project.write(
        f"in/{name}.csv", "id,v\n" + "".join(f"{number},{number}\n" for number in range(999)) + f"999,{late}\n"
    )
    project.catalog(files={"type": "filesystem", "path": "in"})
    project.source(name, "files", f"{name}.csv")


@pytest.mark.parametrize(("late", "expected", "tries"), [("7", 7, 1), ("2.5", 2.5, 2), ("007", "007", 2)])
def test_a_job_starts_again_only_if_the_sample_misled(project, starts, late, expected, tries):
    numbers(project, late)
    project.sink("copied", "t")
    [scan] = project.load().run().scans
    assert project.output("copied")["v"][-1].as_py() == expected and len(starts) == tries
    assert scan.rows_total == 1000 and scan.bytes_read == scan.bytes_total


def test_a_file_is_passed_over_once(project, monkeypatch):
    numbers(project, "7")
    project.sink("copied", "t")
    sizes, raw = [], blocks.TextFile._raw
    monkeypatch.setattr(blocks.TextFile, "_raw", lambda text: (sizes.append(len(b)) or b for b in raw(text)))
    project.load().run()
    assert sum(sizes) < 1.5 * (project.root / "in" / "t.csv").stat().st_size


def test_json_files_are_passed_over_once(project, monkeypatch, starts):
    for name in "ab":
        project.write(f"in/t/{name}.jsonl", '{"id": 1, "at": "2024-01-31"}\n' * 500)
    project.catalog(files={"type": "filesystem", "path": "in"})
    project.source("t", "files")
    project.sink("copied", "t")
    sizes, raw = [], blocks.TextFile._raw
    monkeypatch.setattr(blocks.TextFile, "_raw", lambda text: (sizes.append(len(b)) or b for b in raw(text)))
    [scan] = project.load().run().scans
    assert (sum(sizes) < 1.2 * scan.bytes_total, scan.rows_total, len(starts)) == (True, 1000, 1)


def test_sql_that_only_all_values_refuse_is_a_mistake_in_the_project(project, monkeypatch):
    numbers(project, "x")
    project.sink("copied", sql="SELECT v + 1 AS more FROM t")
    assert compare(project, monkeypatch)[0] is headrace.ProjectError


def test_such_sql_fails_only_its_job_once_another_has_committed(project):
    numbers(project, "x")
    numbers(project, "7", "other")
    project.sink("copied", sql="SELECT v + 1 AS more FROM t")
    project.sink("fine", "other")
    with pytest.raises(headrace.RunError) as raised:
        project.load().run()
    assert raised.value.diagnostics[-1].code == Code.BAD_SQL and project.output("fine").num_rows == 1000
    assert not list(project.root.glob("out/copied/*.parquet"))


def test_a_key_arrives_as_it_was_typed_though_the_sample_was_standard(project):
    numbers(project, " 7")
    project.catalog(db={"type": "duckdb", "path": "db.duckdb"})
    project.sink("keyed", catalog="db", sql="SELECT v FROM t", write_strategy={"mode": "merge", "key_columns": ["v"]})
    assert project.load().run().sinks[0].rows_written == 1000


def test_an_incremental_sink_gets_each_row_once_though_each_sample_misleads(project):
    numbers(project, "2.5")
    project.source("t", "files", "t.csv", watermark_columns=["id"])
    project.sink("copied", "t", write_strategy={"mode": "append"})
    assert project.load().run().sinks[0].rows_written == 1000
    with (project.root / "in" / "t.csv").open("a") as file:
        file.write("999,3\n1000,4\n")
    assert project.load().run().sinks[0].rows_written == 2
    assert project.output("copied").num_rows == 1002


def test_a_python_joint_and_a_mirror_get_the_types_of_all_values_at_once(project, starts):
    numbers(project, "x")
    numbers(project, "x", "other")
    project.write("joints/same.py", "# rivet:upstream: t\ndef transform(rows):\n    return rows.to_arrow()\n")
    project.sink("copied", "same")
    project.sink("mirrored", "other", write_strategy={"mode": "mirror"})
    assert project.load().run().ok and len(starts) == 2
