"""Folders and lakehouses list their tables, under names that read exactly those tables."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import headrace
from headrace.connectors import connector_class
from headrace.contract import TableRef
from headrace.errors import ProjectError, RunError
from headrace.spec.ends import whole_end


def columns(kind, root, **options):
    """The columns of each listed table."""
    connector = connector_class(kind)(options, root)
    schemas = [(str(found), connector.source(TableRef(found.table)).schema()) for found in connector.tables()]
    return [(table, [name for name in schema.names if not name.startswith("__")]) for table, schema in schemas]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(params=["disk", "s3"])
def placed(request, tmp_path):
    """Gives the options of a catalog for the folder `lake`, where it is or on S3."""

    def options():
        if request.param == "disk":
            return {"path": "lake"}
        server = request.getfixturevalue("s3_server")
        bucket = server.create_bucket()
        for file in filter(lambda path: path.is_file(), (tmp_path / "lake").rglob("*")):
            server.client.put_object(Bucket=bucket, Key=str(file.relative_to(tmp_path)), Body=file.read_bytes())
        return {"path": f"s3://{bucket}/lake", **server.options}

    return options


def test_files_and_subfolders(tmp_path, placed):
    data = {"a[1].csv": "x\n1\n", "a1.csv": "y\n1\n", "*.csv": "z\n1\n", "days/day=1/p.csv": "d\n1\n"}
    write(tmp_path / "lake", data | dict.fromkeys(["README.md", "_hidden.csv", ".git/a.csv", "notes/a.txt"], "n\n1\n"))
    write_deltalake(tmp_path / "lake/logged", pa.table({"id": [1]}))
    for name in ("sales/orders", "_raw"):
        headrace.copy("lake/a1.csv", "lake", to_table=name, root=tmp_path).run()
    found = [("*", ["z"]), ("_raw", ["y"]), ("a1", ["y"]), ("a[1]", ["x"]), ("days", ["d", "day"])]
    assert columns("filesystem", tmp_path, **placed()) == [*found, ("sales.orders", ["y"])]


def test_a_path_that_is_one_table(tmp_path):
    write(tmp_path, {"a.csv/a.csv": "x\n1\n", "a.csv/b.csv": "y\n1\n", "days/day=1/p.csv": "d\n1\n"})
    write_deltalake(tmp_path / "logged", pa.table({"id": [1]}))
    assert columns("filesystem", tmp_path, path="a.csv") == [("a", ["x"]), ("b", ["y"])]
    assert columns("filesystem", tmp_path, path="a.csv/b.csv") == [("b", ["y"])]
    assert columns("filesystem", tmp_path, path="days") == [("days", ["d", "day"])]
    assert columns("delta", tmp_path, path="logged") == [("logged", ["id"])]


def test_delta_tables(tmp_path, placed):
    for name, column in {"a.b": "x", "sales/orders": "y"}.items():
        write_deltalake(tmp_path / "lake" / name, pa.table({column: [1], "p": [1]}), partition_by="p")
    write(tmp_path / "lake", {"notes/a.csv": "n\n1\n"})
    assert columns("delta", tmp_path, **placed()) == [("a.b", ["x", "p"]), ("sales.orders", ["y", "p"])]


def test_iceberg_namespaces(tmp_path):
    write(tmp_path, {"a.csv": "x\n1\n"})
    for name in ("plain", "a.b.deep", "a.with space"):
        headrace.copy("a.csv", "iceberg://lake", to_table=name, root=tmp_path).run()
    assert dict(columns("iceberg", tmp_path, path="lake")).keys() == {"a.b.deep", "a.with space", "default.plain"}


@pytest.mark.parametrize("kind", ["filesystem", "delta", "iceberg"])
def test_a_missing_folder_is_an_error(kind, tmp_path):
    with pytest.raises(RunError, match=r"HR-301.*none"):
        columns(kind, tmp_path, path="none")
    assert not list(tmp_path.iterdir())


def test_what_a_whole_path_stands_for(tmp_path):
    write(tmp_path, {"files/a.csv": "x\n1\n", "files/b.dat": "x", "lake/s/t/_delta_log/0.json": "", "both/a.csv": ""})
    write(tmp_path, {"both/t/_delta_log/0.json": ""})
    kinds = {"files": "filesystem", "new": "filesystem", "lake": "delta", "delta://both": "delta"}
    kinds |= {"file://both": "filesystem", "s3://my.csv": "filesystem", "a.duckdb": "duckdb"}
    assert {text: whole_end(text, tmp_path).type for text in kinds} == kinds
    for text in ("files/a.csv", "files/b.dat", "new.parquet", "files/*", "lake/s/t", "s3://b/a.csv.gz", "both"):
        with pytest.raises(ProjectError, match=r"is one table|holds both"):
            whole_end(text, tmp_path)
