"""A Parquet job written by hand in PySpark, and Headrace as the driver of a cluster."""

import atexit
import json
import sys
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.contenders import headrace
from benchmarks.task import RESULT, Command, Place, Task
from tests.support.spark import Cluster

_BY_HAND = """
from pyspark.sql import SparkSession
local = {{"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}}
spark = SparkSession.builder.master("local[*]").config(map=local).getOrCreate()
spark.read.parquet({source!r}).createTempView("input")
spark.sql({query!r}).write.parquet({out!r})
"""


def by_hand(task: Task, place: Place) -> Command:
    script = _BY_HAND.format(source=str(place.source_file), query=task.query("input"), out=str(place.out / RESULT))
    return Command([sys.executable, "-c", script])


def as_driver(task: Task, place: Place) -> Command:
    """The workers are no children of the command, so its memory is the driver's: Python and its JVM."""
    command = headrace.prepare(task, place)
    profiles = json.loads((place.folder / "profiles.yaml").read_text())
    conf = {"spark.ui.enabled": False, "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    profiles["default"]["engines"] = [{"name": "cluster", "type": "spark", "master": _cluster().url, "conf": conf}]
    place.write("profiles.yaml", json.dumps(profiles))
    return command


@cache
def _cluster() -> Cluster:
    folder = tempfile.TemporaryDirectory()
    cluster = Cluster(Path(folder.name)).__enter__()
    atexit.register(folder.cleanup)
    atexit.register(cluster.__exit__)
    return cluster
