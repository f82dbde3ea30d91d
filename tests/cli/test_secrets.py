"""No output of any command shows a password, wherever it was given and whatever goes wrong."""

import json
from base64 import b64encode
from pathlib import Path

import pytest

from tests.support.api import ApiServer, Reply
from tests.support.commands import in_process
from tests.support.postgres import PASSWORD

TELLTALE = "never-print-me"
"""Ends every password here, and those of the test servers."""
WRONG = f"wrong-{TELLTALE}"
EVERY_COMMAND = [
    *("compile", "explain", "run", "preview t", "verify", "convert t --to sql"),
    *("replay --missing", "state show", "state set 0", "state reset"),
]


@pytest.fixture(autouse=True)
def _in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.root)


def discreet(command: str, *arguments: str, secret: str = TELLTALE) -> int:
    """Runs it for JSON and then for text, with a page where it can write one. Returns the first status."""
    page, statuses = Path("page.html"), []
    drawn = ["--html", page] * (command.split()[0] in ("explain", "run", "replay", "copy"))
    for form in (["--json"], []):
        page.unlink(missing_ok=True)
        status, output, errors = in_process(*command.split(), *arguments, *form, *drawn, "--debug")
        printed = output + errors + (page.read_text("utf-8") if page.exists() else "")
        assert secret not in printed and "HR-901" not in printed, printed
        statuses.append(status)
    return statuses[0]


@pytest.mark.parametrize("fault", ["none", "refused", "bad url", "in the query", "bad yaml", "bad key", "bad query"])
def test_a_password_in_a_profile(project, pg, fault):
    pg.execute("CREATE TABLE t AS SELECT 1 AS id")
    catalog = {
        "refused": {"url": pg.url.replace("loader", "nobody")},
        "bad url": {"url": pg.url.replace("postgresql://", "postgresql:/").replace(PASSWORD, f"{PASSWORD}%zz")},
        "in the query": {"url": f"{pg.url.replace(f':{PASSWORD}', '')}?password={WRONG}"},
        "bad key": {"pasword": PASSWORD, "port": pg.url, "sslmode": pg.url},
    }.get(fault, pg.options)
    project.catalog(db={"type": "postgres", **catalog})
    if fault == "bad yaml":
        project.write("profiles.yaml", f"default:\n catalogs:\n  db:\n   password: *{PASSWORD}\n")
    query = "SELECT id / 0 AS id FROM t" if fault == "bad query" else "TABLE t"
    project.source("t", "db", query=query, watermark_columns=["id"])
    project.sink("copy", "t", "db")
    statuses = {
        command: discreet(command)
        for command in (EVERY_COMMAND if fault in ("none", "refused") else ["explain", "run"])
    }
    assert (statuses["run"] == 0) == (fault == "none")


@pytest.mark.parametrize("fault", ["none", "refused", "unknown scheme", "in place of a variable", "in a path"])
def test_a_password_in_a_dataflow_file(project, pg, fault):
    pg.execute("CREATE TABLE t AS SELECT 1 AS id")
    connection = {
        "none": {"configure": {"url": pg.url}},
        "refused": {"configure": {"url": pg.url.replace(PASSWORD, WRONG)}},
        "unknown scheme": {"configure": {"url": pg.url.replace("postgresql", "oracle")}},
        "in place of a variable": {"configure": {"url": pg.url}, "secrets_ref": {"env:": ["url"]}},
        "in a path": {"format": "csv", "configure": {"base_path": pg.url}},
    }[fault]
    source, destination = ({"connection_name": "db", "table": table} for table in ("t", "copy"))
    flows = [{"name": "t", "source": source, "destination": destination}]
    connections = [{"name": "db", "format": "sql"} | connection]
    project.write("flows.json", json.dumps({"connections": connections, "dataflows": flows}))
    statuses = [discreet(command, "-p", "flows.json") for command in ("compile", "explain", "run")]
    assert (statuses[-1] == 0) == (fault == "none")


def test_a_url_inside_a_query(project, pg):
    project.catalog(db={"type": "postgres", **pg.options})
    project.source("t", "db", query=f"SELECT length('postgresql://me:{WRONG}@db/shop') AS id")
    project.sink("copy", "t")
    assert [discreet(command) for command in ("compile", "explain", "run")] == [0, 0, 0]


def test_a_database_url_given_to_copy(pg, mariadb_server):
    mysql = mariadb_server.create_database()
    for database in (pg, mysql):
        database.execute("CREATE TABLE t AS SELECT 1 AS id")
        assert discreet("copy", database.url, "rows", "--table", "t") == 0
        assert discreet("copy", database.url, "rows", "--table", "lost") == 1
        assert discreet("copy", database.url.replace(TELLTALE, f"%40{TELLTALE}"), "rows", "--table", "t") == 1
    assert discreet("copy", "rows", pg.url) == 0
    assert discreet("copy", "rows", mysql.url) == 0


@pytest.mark.parametrize("status", [200, 401])
def test_an_http_url_given_to_copy(status):
    def echo(request):
        said = f"{request.headers['Authorization']} {WRONG} {request.params}"
        return Reply(status, document=[{"id": 1}] if status == 200 else said)

    with ApiServer() as api:
        api.routes["/t"] = echo
        url = f"{api.url.replace('://', f'://me:{WRONG}@')}/t?api_key=key-{TELLTALE}"
        for secret in (TELLTALE, b64encode(f"me:{WRONG}".encode()).decode()):
            assert discreet("copy", url, "rows", secret=secret) == (status != 200)


def test_s3_keys(project, s3_server, monkeypatch):
    options, bucket = s3_server.options | {"secret_access_key": WRONG}, s3_server.create_bucket()
    project.catalog(lake={"type": "filesystem", "path": f"s3://{bucket}", **options})
    project.write("t.csv", "id\n1\n")
    project.source("t", "lake", "lost.csv")
    project.sink("copy", "t")
    assert discreet("run") == 1
    for name, value in options.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    assert discreet("copy", f"s3://KEY:a/{WRONG}@{bucket}/t.csv", "rows") == 2
    assert discreet("copy", "t.csv", f"s3://{bucket}/t?secret_access_key={WRONG}") == 2


@pytest.mark.parametrize(
    "secret",
    [
        f"oracle://me:{WRONG}@db/shop",
        f"oracle://me:a b/{WRONG}@db/shop",
        f"postgresql:/me:{WRONG}@db/shop",
        f"me:{WRONG}@db/shop",
        f"jdbc:postgresql://db/shop?user=me&password={WRONG}",
        f"host=db password={WRONG}",
    ],
)
def test_a_password_in_a_wrong_call(secret):
    for command in ("copy a.csv", "copy a.csv b.csv", "copy a.csv b.csv --limit", "run", "run -p", "run --profile"):
        assert discreet(command, secret) == 2
    assert discreet("copy", secret, "b.csv") == 2
    assert TELLTALE not in "".join(in_process(secret)[1:] + in_process("run", f"--project={secret}")[1:])


def test_convert_refuses_a_joint_that_holds_a_secret(project):
    api = {"type": "rest_api", "base_url": "http://127.0.0.1:9", "endpoints": {"items": {"path": "items"}}}
    project.catalog(api=api)
    project.source("items", "api", options={"headers": {"Authorization": "Bearer hunter2hunter2"}})
    status, output, errors = in_process("convert", "items", "--to", "sql", "-p", project.root)
    assert status == 2 and "hold a secret" in errors and "hunter2" not in output + errors
