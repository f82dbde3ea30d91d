"""Real runs in processes of their own, killed with SIGKILL at a chosen moment.

A parent that has done the imports forks each run, so that a kill lands in the work and not in the start-up.
"""

import gc
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from datetime import date
from importlib import import_module
from itertools import count
from pathlib import Path

C_STEPS = {"execute", "executemany", "rename", "replace", "link", "unlink", "mkdir", "fsync"}
STEPS = {"Connection.execute", "DuckDBSinkTable.execute", "BaseClient._make_api_call", "SqlCatalog.commit_table"}
STEPS |= {"DeltaTable.create_write_transaction", "DeltaTable.create", "ParquetWriter.close", "CheckpointStore.commit"}
STEPS |= {"CheckpointStore.commit_mirror", *(f"WritingSession.{name}" for name in ("execute", "load_data"))}
"""Calls that can change what is stored."""
COMMITS = {("headrace.run.job", "_commit_sink"), ("headrace.run.rejects.table", "RejectsTable.add")}


class Killer:
    def __init__(self) -> None:
        command = [sys.executable, "-m", __name__]
        pipe = subprocess.PIPE
        self._litter = tempfile.TemporaryDirectory()
        root, environment = Path(__file__).parents[2], os.environ | {"TMPDIR": self._litter.name}
        self._parent = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=root, env=environment)

    def run(
        self,
        project: Path,
        *,
        after: float | None = None,
        at_step: int | None = None,
        commits: int | None = None,
        copies: int = 1,
        **replay,
    ):
        """Returns what became of each copy: `done`, `killed`, or the code of its error.

        The kill comes `after` some seconds, `at_step` of the commit, or when so many `commits` of a mirror are done.
        """
        # A server that started after the parent may have set variables, such as the certificates to trust.
        environment = os.environ | {"TMPDIR": self._litter.name}
        order = [str(project), after, at_step, commits, copies, replay, environment]
        print(json.dumps(order), file=self._parent.stdin, flush=True)
        return json.loads(self._parent.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_) -> None:
        self._parent.communicate()
        self._litter.cleanup()


def _die_at(step: int) -> None:
    """Counts from the start of the first commit."""
    counter, committing = count(1), []

    def watch(frame, event, called):
        code = frame.f_code
        if event == "call" and (frame.f_globals.get("__name__"), code.co_qualname) in COMMITS:
            committing.append(True)
        in_c = (
            event == "c_return" and called.__name__ in C_STEPS and not isinstance(called.__self__, str | bytes | date)
        )
        if committing and (in_c or (event == "return" and code.co_qualname in STEPS)) and next(counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(watch)


def _die_after(commits: int) -> None:
    from headrace.run.checkpoints import CheckpointStore

    counter, commit = count(1), CheckpointStore.commit_mirror

    def commit_and_die(*arguments, **keywords):
        written = commit(*arguments, **keywords)
        if next(counter) == commits:
            os.kill(os.getpid(), signal.SIGKILL)
        return written

    CheckpointStore.commit_mirror = commit_and_die


def _child(project: str, step: int | None, commits: int | None, replay: dict, report: int) -> None:
    import headrace

    try:
        if step:
            _die_at(step)
        if commits:
            _die_after(commits)
        loaded = headrace.load(project)
        loaded.replay(**replay) if replay else loaded.run()
        outcome = "done"
    except headrace.HeadraceError as error:
        outcome = next(str(found) for found in error.diagnostics if found.severity == "error")
    except BaseException as error:
        outcome = repr(error)
    os.write(report, outcome.encode())
    os._exit(0)


def _import_everything() -> None:
    """Import the modules that a run would import as it came to need them."""
    import pyarrow as pa

    for name in ("boto3.s3.inject", "httpcore", "sqlalchemy.dialects.sqlite", "sqlglot.dialects.duckdb"):
        import_module(name)
    for name in ("api", "connectors", "engines", "plan", "report", "run", "spec"):
        package = import_module(f"headrace.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    pa.array([])


def main() -> None:
    _import_everything()
    # A collection in a forked run would copy the pages that it shares with this process.
    gc.freeze()
    for line in sys.stdin:
        project, after, step, commits, copies, replay, environment = json.loads(line)
        os.environ.update(environment)
        children = {}
        for _ in range(copies):
            outcome, report = os.pipe()
            if not (process := os.fork()):
                _child(project, step, commits, replay, report)
            os.close(report)
            children[process] = outcome
        if after is not None:
            time.sleep(after)
            for process in children:
                os.kill(process, signal.SIGKILL)
        outcomes = []
        for process, outcome in children.items():
            os.waitpid(process, 0)
            outcomes.append(os.read(outcome, 10_000).decode() or "killed")
            os.close(outcome)
        print(json.dumps(outcomes), flush=True)


if __name__ == "__main__":
    main()
