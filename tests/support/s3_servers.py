"""Starts moto, MinIO or SeaweedFS on free loopback ports, with its data in a given folder."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.certificates import self_signed
from tests.support.servers import server_folder

HOST = "127.0.0.1"
REGION = "us-east-1"
SECRET = "heron-Basalt-4817-never-print-me"
_OWNER = {"access_key_id": "owner", "secret_access_key": "egret-Marble-9052-owner"}
_LOADER = {"access_key_id": "loader", "secret_access_key": SECRET}

# S3 tests a write's condition and stores the object in one step. moto takes two, so it serves one request at a time.
_SERVE_MOTO = """
import os, sys, threading
from moto.server import create_backend_app
from werkzeug.serving import make_server

app, turn = create_backend_app("s3"), threading.Lock()

def serve(environ, start_response):
    with turn:
        return app(environ, start_response)

threading.Thread(target=make_server(sys.argv[1], int(sys.argv[2]), serve, threaded=True).serve_forever).start()
sys.stdin.read()
os._exit(0)
"""


@dataclass(frozen=True)
class Access:
    """How to reach a running server. The `owner` key makes buckets; the `loader` key only reads and writes objects."""

    endpoint: str
    owner: dict[str, str]
    loader: dict[str, str]
    authority: Path | None = None
    """The certificate that signed the server's."""
    plain_endpoint: str | None = None
    iceberg_uri: str | None = None

    def client(self, service: str = "s3"):
        """A boto3 client with the owner's key."""
        keys = {f"aws_{name}": value for name, value in self.owner.items()}
        verify = self.authority and str(self.authority)
        config = Config(retries={"total_max_attempts": 1})
        return boto3.client(service, REGION, endpoint_url=self.endpoint, verify=verify, config=config, **keys)


@contextmanager
def moto(folder: Path) -> Iterator[Access]:
    [port] = _free_ports(1)
    access = Access(f"http://{HOST}:{port}", _OWNER, _LOADER)
    command = [sys.executable, "-c", _SERVE_MOTO, HOST, port]
    with _running(command, {}, folder, access.client().list_buckets):
        yield access


@contextmanager
def minio(folder: Path) -> Iterator[Access]:
    """The loader's key is a temporary one, with a session token."""
    [port] = _free_ports(1)
    root = Access(f"https://{HOST}:{port}", _OWNER, _OWNER, _certify(folder))
    command = [server_folder("minio") / "bin/minio", "server", "--address", f"{HOST}:{port}"]
    command += ["--certs-dir", folder / "certs", folder / "data"]
    environment = {"MINIO_ROOT_USER": _OWNER["access_key_id"], "MINIO_ROOT_PASSWORD": _OWNER["secret_access_key"]}
    environment |= {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
    actions = ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    statement = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"]}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})

    def assume_role():
        role = {"RoleArn": "arn:minio:iam:::role/loader", "RoleSessionName": "loader"}
        return root.client("sts").assume_role(**role, Policy=policy, DurationSeconds=12 * 3600)["Credentials"]

    with _running(command, environment, folder, lambda: root.client().list_buckets() and assume_role()) as key:
        names = {
            "access_key_id": "AccessKeyId",
            "secret_access_key": "SecretAccessKey",
            "session_token": "SessionToken",
        }
        yield Access(root.endpoint, _OWNER, {own: key[theirs] for own, theirs in names.items()}, root.authority)


@contextmanager
def seaweedfs(folder: Path, *, stages_tables: bool = True) -> Iterator[Access]:
    """With its Iceberg REST catalog, which has no TLS. `stages_tables` is whether that offers staged creation."""
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    names += ["s3.port.https", "s3.port.iceberg"]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    plain, iceberg = (f"http://{HOST}:{ports[name]}" for name in ("s3.port", "s3.port.iceberg"))
    access = Access(f"https://{HOST}:{ports['s3.port.https']}", _OWNER, _LOADER, _certify(folder), plain, iceberg)
    identities = [
        {
            "name": key["access_key_id"],
            "credentials": [{"accessKey": key["access_key_id"], "secretKey": key["secret_access_key"]}],
            "actions": actions,
        }
        for key, actions in ((_OWNER, ["Admin"]), (_LOADER, ["Read", "Write", "List"]))
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    settings = ports | {
        "ip": HOST,
        "ip.bind": HOST,
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        # Each bucket takes a volume of its own.
        "volume.max": 5000,
        "master.volumeSizeLimitMB": 64,
        "volume.minFreeSpace": "1MiB",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.cert.file": "certs/public.crt",
        "s3.key.file": "certs/private.key",
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    command = [server_folder("seaweedfs") / "bin/weed", "server", *(f"-{k}={v}" for k, v in settings.items())]
    environment = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1", "ICEBERG_ENABLE_STAGE_CREATE": str(stages_tables)}
    client = access.client()

    def store_an_object() -> None:
        if not client.list_buckets().get("Buckets"):
            client.create_bucket(Bucket="ready")
        client.put_object(Bucket="ready", Key="ready", Body=b"ready" * 1000)

    with _running(command, environment, folder, store_an_object):
        yield access


@contextmanager
def _running(command: list, environment: dict[str, str], folder: Path, probe: Callable[[], object]) -> Iterator:
    """Yields what `probe` returns once the server answers it."""
    log = folder / "server.log"
    environment = os.environ | {"TMPDIR": str(folder), "HOME": str(folder)} | environment
    with (
        log.open("w") as output,
        subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment, cwd=folder
        ) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while True:
                try:
                    answer = probe()
                    break
                except (BotoCoreError, ClientError) as error:
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-4000:]}") from error
                    time.sleep(0.2)
            yield answer
        finally:
            process.kill()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _certify(folder: Path) -> Path:
    """Write the server's certificate and key into `certs`, and return the authority that signed them.

    The deltalake library accepts no certificate that is its own authority.
    """
    authority, key = self_signed(folder)
    (folder / "certs").mkdir()
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=s3"]
    request += ["-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"]
    request += ["-CA", authority, "-CAkey", key, "-out", "public.crt", "-keyout", "private.key"]
    subprocess.run(request, cwd=folder / "certs", check=True, capture_output=True)
    return authority
