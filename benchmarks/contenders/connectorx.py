"""ConnectorX, which reads a database into Arrow, and PyArrow, which writes that as Parquet."""

import json
import os
from pathlib import Path

from benchmarks.environments import environment
from benchmarks.task import RESULT, Command, Place, Task, Unable

REQUIREMENTS = ("connectorx==0.4.6", "pyarrow==27.0.0")
_DRIVER = Path(__file__).parents[1] / "drivers" / "run_connectorx.py"
_PARTITION_KEYS = {"lineitem": "l_orderkey", "orders": "o_orderkey"}


def prepare(task: Task, place: Place, return_type: str) -> Command:
    if task.watermark:
        raise Unable("keeps no watermark")
    if task.downstream:
        raise Unable("has no later step")
    place.out.mkdir()
    options = {"return_type": return_type, **partitions(task)}
    order = [place.source_url, task.query(task.table), options, str(place.out / f"{RESULT}.parquet")]
    return Command([environment("connectorx", REQUIREMENTS) / "bin" / "python", _DRIVER, json.dumps(order)])


def partitions(task: Task) -> dict[str, object]:
    """Return ConnectorX's options for a partition per core, if the task reads a whole table."""
    if task.watermark or not (task.is_plain or task.downstream):
        return {}
    return {"partition_on": _PARTITION_KEYS[task.table], "partition_num": os.cpu_count()}
