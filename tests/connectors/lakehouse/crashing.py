"""A program that repeats one merge, each time in a new process that is killed one step later, until it gets through.

crashing.py KIND ROOT: after each death it prints the step, and waits for a line, so that the table can be looked at.
A step is the end of a call that creates or removes a file, or commits.
"""

import itertools
import os
import signal
import sys
from functools import wraps
from pathlib import Path

import pyarrow as pa

from headrace.connectors import connector_class
from headrace.connectors.lakehouse.folder import Folder
from headrace.contract import LEDGER_SCHEMA, Mode, NewCheckpoint, TableRef, Write


def die_after(step: int, kind: str) -> None:
    calls = [(Folder, "create"), (Folder, "remove")]
    if kind == "delta":
        from deltalake.table import DeltaTable, TableAlterer

        calls += [(TableAlterer, "add_columns"), (DeltaTable, "create_write_transaction")]
    else:
        from pyiceberg.catalog.sql import SqlCatalog

        calls += [(SqlCatalog, "_write_metadata"), (SqlCatalog, "commit_table")]
    counter = itertools.count(1)

    def counted(call):
        @wraps(call)
        def counting(*arguments, **keywords):
            result = call(*arguments, **keywords)
            if next(counter) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return counting

    for owner, name in calls:
        is_static = isinstance(vars(owner).get(name) or vars(owner.__base__)[name], staticmethod)
        setattr(owner, name, (staticmethod if is_static else lambda call: call)(counted(getattr(owner, name))))


def load(connector, step: int) -> None:
    """Sets the value of key 0 to the step, and adds the step as a key."""
    with connector.sink(TableRef("t"), Write(Mode.MERGE, ("k",), incremental=True)) as sink:
        sink.recover()
        before = sink.checkpoint().version
        token = sink.stage(pa.table({"k": [0, step], "v": [step, step], "new": [1, 1]}).to_reader())
        sink.commit([token], NewCheckpoint(before, str(step), "{}", LEDGER_SCHEMA.empty_table().to_reader))


def main(kind: str, root: str) -> None:
    connector = connector_class(kind)({"path": kind}, Path(root))
    # What the libraries import on first use is then imported once, and not by each process.
    pa.array([])
    __import__("pyarrow.dataset")
    if kind == "iceberg":  # Delta's library starts threads on first use, which a fork would lose.
        connector.sink(TableRef("t"), Write()).checkpoint()
    for step in itertools.count(1):
        if not (process := os.fork()):
            die_after(step, kind)
            load(connector, step)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
        assert status in (0, -signal.SIGKILL)
        print(step, flush=True)
        if not sys.stdin.readline() or status == 0:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
