"""Spark for tests: a local session, a standalone cluster of separate processes, and a Spark Connect server."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SMALL = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}
"""For a few rows on a few cores."""


def local_session():
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    return SparkSession.builder.master("local[2]").config(map=SMALL).getOrCreate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    """A master and two workers of one core each. A process that a worker starts finds its name in WORKER_NAME."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port, self.processes = folder, free_port(), []
        self.url = f"spark://127.0.0.1:{self.port}"

    def __enter__(self) -> "Cluster":
        self._start("master", "master.Master", "--port", str(self.port))
        for name in ("one", "two"):
            self._start(
                name, "worker.Worker", "--cores", "1", "--memory", "1g", "-d", str(self.folder / name), self.url
            )
        deadline = time.monotonic() + 180
        while (self.folder / "master.log").read_text().count("Registering worker") < 2:
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.processes):
                self.__exit__()
                raise RuntimeError(f"The cluster did not start: see the logs in {self.folder}")
            time.sleep(0.2)
        return self

    def _start(self, name: str, kind: str, *arguments: str) -> None:
        import pyspark

        home = Path(pyspark.__file__).parent
        environment = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "WORKER_NAME": name}
        environment["SPARK_DAEMON_JAVA_OPTS"] = (
            f"{SMALL['spark.driver.extraJavaOptions']} -Dspark.master.rest.enabled=false"
        )
        command = [
            home / "bin/spark-class",
            f"org.apache.spark.deploy.{kind}",
            "--host",
            "127.0.0.1",
            "--webui-port",
            "0",
        ]
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes.append(
                subprocess.Popen([*command, *arguments], env=os.environ | environment, stdout=log, stderr=log)
            )

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            process.wait()


@contextmanager
def connect_server(folder: Path) -> Iterator[str]:
    """A Spark Connect server in a process of its own. Yields its URL."""
    import pyspark

    home, port, log = Path(pyspark.__file__).parent, free_port(), folder / "connect.log"
    conf = SMALL | {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    command = [home / "bin/spark-submit", "--master", "local[2]"]
    command += [part for key, value in conf.items() for part in ("--conf", f"{key}={value}")]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    environment = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    with log.open("w") as out, subprocess.Popen(command, env=environment, cwd=folder, stdout=out, stderr=out) as server:
        try:
            deadline = time.monotonic() + 180
            while "Spark Connect server started" not in log.read_text():
                assert time.monotonic() < deadline and server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"sc://127.0.0.1:{port}"
        finally:
            server.terminate()
