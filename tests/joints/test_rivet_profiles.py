"""Rivet's profiles: where they lie, and the keys of their catalogs and engines."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

import pytest

import headrace
from tests.support.rivet import RivetProject, problems


@pytest.fixture
def shop(tmp_path, monkeypatch):
    return RivetProject(tmp_path, monkeypatch)


def test_a_folder_of_profiles_and_the_former_folders_of_checks(shop):
    shop.write("rivet.yaml", "{profiles: envs, fixtures: samples, assertions: before, audits: after}")
    shop.write("envs/default.yaml", json.dumps({"catalogs": shop.catalogs}))
    shop.write("envs/other.yml", "catalogs: {db: {type: sqlite, path: other}}")
    shop.write("before/orders.yaml", "- row_count(max=1, severity=warning)")
    shop.write("after/stored.yaml", "audits: ['row_count(max=1, severity=warning)']")
    shop.sink("stored", "orders", "db")
    assert [found.place.file for found in shop.load().run().diagnostics] == ["before/orders.yaml", "after/stored.yaml"]
    assert headrace.load(shop.root, profile="other").pipeline.catalogs["db"].place.file == "envs/other.yml"


@pytest.mark.parametrize("file", ["profiles.yaml", "profiles/default.yaml"])
def test_the_home_folder_gives_only_what_a_project_lacks(shop, file):
    shop.sink("stored", "orders", "db")
    shop.write(f"../home/.rivet/{file}", "not: [yaml")
    assert shop.load().run().ok

    db = {"type": "duckdb", "path": "wrong.duckdb", "schema": "wrong"}
    profile = {"catalogs": {"db": db, "mine": {"type": "filesystem", "path": "mine"}}}
    profile["engines"] = [{"name": "one", "type": "duckdb", "threads": 1}]
    shop.write(f"../home/.rivet/{file}", json.dumps({"default": profile} if file == "profiles.yaml" else profile))
    shop.sink("more", catalog="mine", table="n.csv", sql="SELECT current_setting('threads') AS n")
    assert shop.load().run().ok
    assert (shop.root / "mine/n.csv").read_text() == "n\n1\n"
    assert shop.rows("SELECT count(*) FROM stored") == [(6,)]

    (shop.root / "rivet.yaml").unlink()
    assert "no catalog 'mine'" in problems(shop)[0].message


def test_each_joint_may_name_an_engine(shop, monkeypatch):
    tuning = {"concurrency_limit": 2, "temp_directory": "spill", "extensions": ["httpfs"]}
    shop.engines(
        {"name": "main", "type": "duckdb", "catalogs": ["local"], "options": tuning},
        {"name": "fast", "type": "polars", "streaming": True, "catalogs": ["db"]},
        {"name": "pg", "type": "postgres", "password": "${NOT_SET}"},
        {"name": "big", "type": "pyspark", "app_name": "a", "config": {"k": "v"}, "packages": ["g:a:1", "g:b:1"]},
        {"name": "far", "type": "pyspark", "connect_url": "sc://localhost:1", "spark_home": "spark"},
        {"name": "cloud", "type": "databricks", "warehouse_id": "w"},
    )
    for engine in ("fast", "big", "cloud"):
        shop.sink(engine, "orders", "db", engine=engine)
    notice, *others = problems(shop)
    assert notice.message.endswith("'concurrency_limit', 'temp_directory', 'extensions', 'spark_home', 'engine'.")
    assert [(found.code, found.severity) for found in others] == [("HR-122", "warning"), ("HR-111", "error")]
    assert "databricks" in others[1].message
    assert shop.rows("SHOW TABLES") == [("big",), ("fast",)]
    assert [engine.options for engine in shop.load().pipeline.engines[3:5]] == [
        {"conf": {"spark.app.name": "a", "spark.jars.packages": "g:a:1,g:b:1", "k": "v"}},
        {"remote": "sc://localhost:1"},
    ]


def test_duckdb_stands_in_for_the_engine_of_the_run(shop):
    shop.engines({"name": "cloud", "type": "databricks"}, {"name": "fast", "type": "polars", "n_threads": 2})
    shop.sink("stored", "orders", "db")
    assert "--engine duckdb" in problems(shop)[0].hint
    assert [found.code for found in shop.load().run(engine="polars").diagnostics] == ["HR-122"]


def test_options_of_catalogs(shop):
    shop.write("data/plain.csv", "1;a,b\n2;c\n")
    plain = {"csv_delimiter": ";", "csv_header": False, "table_map": {"lines": "plain.csv"}, "read_only": True}
    shop.catalog(
        plain={"type": "filesystem", "path": "data", **plain},
        db={"type": "duckdb", "path": "db.duckdb", "read_only": False, "table_map": {"copy": "real"}},
        pg={"type": "postgres", "host": "localhost", "database": "d", "ssl_mode": "require", "read_only": True},
    )
    shop.write("sources/lines.yaml", "catalog: plain")
    shop.sink("copy", "lines", "db")
    assert shop.load().run().diagnostics == ()
    assert shop.rows("SELECT f0, f1 FROM real") == [(1, "a,b"), (2, "c")]
    assert shop.load().pipeline.catalogs["pg"].options["sslmode"] == "require"
    shop.write("sources/real.yaml", "catalog: db")
    assert shop.load().preview("real").table.num_rows == 2
    shop.sink("back", "lines", "pg")
    assert "'pg', which is read_only" in problems(shop)[0].message


def test_a_missing_storage_fails_only_its_joints(shop):
    missing = {kind: {"type": kind, "token": "${NOT_SET}"} for kind in ("glue", "unity", "databricks", "arrow")}
    missing |= {"orc": {"type": "s3", "bucket": "b", "format": "orc"}, "memory": {"type": "duckdb", "path": ":memory:"}}
    missing["ipc"] = {"type": "filesystem", "path": "data", "format": "ipc"}
    shop.catalog(**missing)
    for name in missing:
        shop.sink(f"to_{name}", "orders", name)
    shop.sink("stored", "orders", "db")
    errors = [found for found in problems(shop) if found.severity == "error"]
    assert [found.code for found in errors] == ["HR-111"] * len(missing)
    assert shop.rows("SHOW TABLES") == [("stored",)]


def test_what_rivet_does_otherwise_is_a_warning(shop, monkeypatch):
    monkeypatch.setenv("RIVET_PROFILE", "production")
    shop.write("data/clean.csv", "id\n1\n")
    shop.write("sources/orders.yaml", "catalog: local")
    shop.sink("clean", "orders", "local")
    shop.write("sinks/_old/kept.yaml", "{catalog: db, table: kept, upstream: orders}")
    found = [found.message for found in shop.load().pipeline.diagnostics]
    for message, words in zip(
        found, ["RIVET_PROFILE", "Rivet skips", "only orders.csv", "file clean.csv"], strict=True
    ):
        assert words in message


@pytest.fixture
def sts_requests(s3_server, monkeypatch):
    """The requests to a token service that gives out the keys of the S3 server."""
    requests, keys = [], s3_server.options

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
            result = f"{requests[-1]['Action']}Result"
            body = f"""<Response><{result}><Credentials><AccessKeyId>{keys["access_key_id"]}</AccessKeyId>
                <SecretAccessKey>{keys["secret_access_key"]}</SecretAccessKey>
                <SessionToken>{keys.get("session_token", "")}</SessionToken>
                <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></{result}></Response>"""
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"http://127.0.0.1:{server.server_port}")
        yield requests
        server.shutdown()


def test_s3_catalogs_with_each_kind_of_credentials(shop, s3_server, sts_requests, monkeypatch):
    bucket, server = s3_server.create_bucket(), s3_server.options
    keys = {key: server[key] for key in server.keys() - {"endpoint_url", "region"}}
    shop.write("aws", "[team]\n" + "".join(f"aws_{key} = {value}\n" for key, value in keys.items()))
    shop.write("token", "a-token-of-the-test")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(shop.root / "aws"))
    role = {"role_arn": "arn:aws:iam::123456789012:role/loader"}
    kinds = {
        "csv": {"auth_type": "iam_keys", "path_style_access": True, **keys},
        "json": {"auth_type": "profile", "profile": "team"},
        "parquet": {"auth_type": "assume_role", "role_session_name": "test", **role, **keys},
        "delta": {"auth_type": "web_identity", "web_identity_token_file": str(shop.root / "token"), **role},
    }
    common = {"type": "s3", "bucket": bucket, "prefix": "raw/", "endpoint_url": server["endpoint_url"]}
    for kind, credentials in kinds.items():
        shop.catalog(**{kind: common | credentials | {"format": kind}})
        shop.sink(f"to_{kind}", "orders", kind, table=f"in_{kind}", quality={"audits": ["row_count(min=3, max=3)"]})
    assert [found.severity for found in shop.load().run().diagnostics] == ["notice"]
    for kind, ending in {"csv": ".csv", "json": ".json", "parquet": ".parquet", "delta": "0.json"}.items():
        assert any(key.startswith(f"raw/in_{kind}/") and key.endswith(ending) for key in s3_server.keys(bucket))

    asked = {
        request["Action"]: request.get("WebIdentityToken") or request["RoleSessionName"] for request in sts_requests
    }
    assert asked == {"AssumeRole": "test", "AssumeRoleWithWebIdentity": "a-token-of-the-test"}

    shop.write("sources/in_csv.yaml", "catalog: csv")
    assert shop.load().preview("in_csv").table["amount"].to_pylist() == [100, 250, -10]
    shop.catalog(csv=common | {"profile": "nobody"})
    with pytest.raises(headrace.RunError, match="no AWS keys for nobody"):
        shop.load().preview("in_csv")
