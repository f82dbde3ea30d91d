"""A program that repeats one load, each time in a new process that is stopped one file-system step later.

crashing.py ROOT TABLE ACTION HOW: ROOT/start is copied to ROOT/1, ROOT/2 and so on, until the load gets through.
"""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import pyarrow as pa

from headrace.contract import Mode
from headrace.errors import Code, RunError
from tests.connectors.filesystem.support import load, mark, sink

STEPS = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.utime", "os.chmod"}
NEW = {"k": ["a", "c"], "id": [3, 4]}
FAILED = 3


def act(root, table, action):
    if action == "recover":
        sink(root, table).recover()
    elif "." in table:
        load(root, table, NEW, Mode(action))
    else:
        version = sink(root, table).checkpoint().version
        load(root, table, NEW, Mode(action), partition_by=("k",), checkpoint=mark(version, "new"))


def stop_at(step, how):
    """Returns a list that has an element once the step was reached."""
    counter, reached = itertools.count(1), []

    def hook(event, arguments):
        if event in STEPS or (event == "open" and arguments[2] & os.O_CREAT):
            if next(counter) == step:
                reached.append(step)
                if how == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
            if reached and event in ("os.mkdir", "os.rename", "open"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(hook)
    return reached


def child(root, table, action, how, step):
    if how == "limit":
        resource.setrlimit(resource.RLIMIT_FSIZE, (600 * step - 550,) * 2)
    reached = [] if how == "limit" else stop_at(step, how)
    try:
        act(root, table, action)
    except RunError as error:
        assert error.diagnostics[0].code == Code.WRITE_FAILED and "no room" in str(error), error
        os._exit(FAILED)
    os._exit(FAILED + 1 if reached else 0)


def main(root, table, action, how):
    pa.array([])  # What Arrow imports on first use is then imported once, and not by each process.
    for step in itertools.count(1):
        shutil.copytree(root / "start", root / str(step))
        if not (process := os.fork()):
            child(root / str(step), table, action, how, step)
        status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
        assert status in (0, FAILED, FAILED + 1, -signal.SIGKILL)
        print(step, "failed" if status == FAILED else "killed" if status < 0 else "done", flush=True)
        if status == 0:
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
