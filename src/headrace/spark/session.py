"""A Spark session with the settings that DuckDB's meaning needs, for the length of one execution."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self
from uuid import uuid4

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from headrace.errors import Code, Diagnostic, HeadraceError, RunError
from headrace.host import Overrides, command_settings
from headrace.spark.options import SparkOptions, check_java
from headrace.spark.sql import SETTINGS

_DEFAULTS = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "OFF", "spark.app.name": "headrace"}
_LOCAL = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
_SETTINGS = SETTINGS | {"spark.sql.execution.arrow.maxBytesPerBatch": "16m"}
"""A kept batch is one row to Spark, so it must count bytes."""
_CARRIED = re.compile(r"HEADRACE<([0-9a-f]+)>")
_OVERRIDES = Overrides()


class Spark:
    """A Spark session for one execution. A running one is used, and gets its settings back after the last user."""

    def __init__(self, options: SparkOptions) -> None:
        self._options = options
        self._tag = f"headrace-{uuid4().hex}"
        with explained(), ExitStack() as stack:
            stack.enter_context(_OVERRIDES.applied(self._open))
            self.session.addTag(self._tag)
            stack.callback(self.session.removeTag, self._tag)
            self.is_cluster = not (self.session.conf.get("spark.master", None) or "").startswith("local")
            self._stack = stack.pop_all()
        self.cleanups: list[Callable[[], object]] = []

    def _open(self, undo: ExitStack) -> None:
        self.session: Any = SparkSession.getActiveSession() or _running() or _started(self._options)
        conf = self.session.conf
        for key, value in _SETTINGS.items():
            if (before := conf.get(key, None)) != value:
                undo.callback(partial(conf.unset, key) if before is None else partial(conf.set, key, before))
                conf.set(key, value)
        # Each logs a failed query in full, beside the exception that Headrace explains.
        for logger in map(PySparkLogger.getLogger, ("SQLQueryContextLogger", "DataFrameQueryContextLogger")):
            if not logger.disabled:
                undo.callback(setattr, logger, "disabled", False)
                logger.disabled = True

    def interrupt(self) -> None:
        self.session.interruptTag(self._tag)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with explained(), self._stack:
            for cleanup in self.cleanups:
                cleanup()


def _running() -> Any:
    """Return the session that another thread started, if any: a run has a thread of its own."""
    try:
        return SparkSession.active()
    except PySparkException:
        return None


def _started(options: SparkOptions) -> Any:
    options.check_reachable()
    conf = {key: json.dumps(value) if isinstance(value, bool) else str(value) for key, value in options.conf.items()}
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    builder = SparkSession.Builder()
    if options.remote:
        builder = builder.remote(options.remote)
    else:
        check_java()
        if options.master or not is_submitted:
            builder = builder.master(options.master or "local[*]")
        conf = _DEFAULTS | (_LOCAL if options.url.startswith("local") and not is_submitted else {}) | conf
    with explained(Code.SPARK_UNAVAILABLE, f"Spark did not start at {options.url}"):
        session = builder.config(map=dict(conf)).getOrCreate()
    if options.is_on_this_machine and not (options.remote or is_submitted or "PYSPARK_PYTHON" in os.environ):
        session.sparkContext.pythonExec = sys.executable
    return session


@contextmanager
def carrying() -> Iterator[None]:
    """On an executor, put an error's diagnostics into its text, which is all that Spark hands the driver."""
    try:
        with command_settings():
            yield
    except HeadraceError as error:
        found = [(d.code.value, d.message, d.hint) for d in error.diagnostics]
        raise RuntimeError(f"HEADRACE<{json.dumps(found).encode().hex()}>") from None


@contextmanager
def explained(code: Code = Code.SPARK_FAILED, what: str = "Spark failed") -> Iterator[None]:
    """Turn Spark's exceptions into a RunError, with an executor's own diagnostics if it sent any."""
    try:
        yield
    except (PySparkException, Py4JError, ConnectionError) as error:
        text = str(error)
        if carried := _CARRIED.search(text):
            found = json.loads(bytes.fromhex(carried[1]))
            raise RunError.of(Diagnostic(Code(code), message, hint) for code, message, hint in found) from error
        lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("\tat ")]
        cause = next((line for line in reversed(lines) if re.match(r"\w*Error: ", line)), None) or " ".join(lines[:2])
        hint = "Nothing was committed to this sink. --debug shows all that Spark said."
        if "No module named" in cause:
            hint = "Install Headrace, with the extras that this project uses, in the Python of every executor."
        raise RunError(code, f"{what}: {cause[:600]}", hint) from error
