"""What the databases that live in one file share: their options, waits for locks, and staging outside that file."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock
from typing import TypeVar

import pyarrow as pa

from headrace.connectors.database.dialect import C
from headrace.connectors.database.names import SourceQuery, TableName
from headrace.connectors.database.sink import DatabaseSink, plain_type
from headrace.connectors.database.source import DatabaseSource
from headrace.connectors.waiting import LockTimeout, Patience
from headrace.contract import Options, Write, cancellation, parse_options
from headrace.errors import Code, ProjectError, RunError
from headrace.spill import SpillFile

T = TypeVar("T")

_TURNS: dict[Path, Lock] = {}
"""For each database file, the lock by which the sinks of this process take turns."""


class FileOptions(Options, frozen=True, kw_only=True):
    """The options of a DuckDB or SQLite catalog."""

    path: str | None = None
    database: str | None = None
    schema: str | None = None
    lock_timeout: LockTimeout = 20


@dataclass(frozen=True)
class DatabaseFile:
    """A DuckDB or SQLite file, and how long to wait for its lock."""

    path: Path
    namespace: str | None
    lock_timeout: float

    @classmethod
    def of(cls, kind: str, given: Mapping[str, object], root: Path) -> "DatabaseFile":
        options = parse_options(FileOptions, given, f"a {kind} catalog")
        paths = [path for path in (options.path, options.database) if path]
        if len(paths) != 1 or paths[0] == ":memory:" or "\0" in paths[0]:
            message = f"A {kind} catalog must name one database file."
            raise ProjectError(Code.BAD_SETTING, message, "Set 'path' to the file; 'database' means the same.")
        return cls((root / Path(paths[0]).expanduser()).resolve(), options.schema, options.lock_timeout)

    def __str__(self) -> str:
        return str(self.path)

    def require(self) -> None:
        if not self.path.is_file():
            hint = "Correct the path. A relative one starts at the project."
            raise RunError(Code.UNREACHABLE, f"There is no database file {self}.", hint)

    def when_free(self, attempt: Callable[[], T], is_locked: Callable[[Exception], bool], code: Code) -> T:
        """Repeat `attempt` for as long as it fails on another program's lock. `code` is for giving up."""
        results: list[T] = []

        def succeeds(pause: float) -> bool:
            try:
                results.append(attempt())
            except Exception as error:
                if not is_locked(error):
                    raise
                # Two runs that waited in step would keep meeting.
                time.sleep(random.uniform(pause / 2, pause * 2))
            return bool(results)

        try:
            Patience(f"the lock on {self}", self.lock_timeout, "lock_timeout").until(succeeds)
        except InterruptedError:
            raise RunError(Code.INTERRUPTED, f"The wait for the lock on {self} was cancelled.") from None
        except TimeoutError:
            message = f"{self} is locked by another program or run; waited {self.lock_timeout:g} seconds for it."
            hint = "Run again when that is done, or raise the catalog's 'lock_timeout'."
            raise RunError(code, message, hint) from None
        return results[0]


class EmbeddedConnector:
    """The base of a connector for a database file."""

    kind: str

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._options = options
        self._root = root
        self.file({})

    def file(self, joint_options: Mapping[str, object]) -> DatabaseFile:
        return DatabaseFile.of(self.kind, {**self._options, **joint_options}, self._root)


class EmbeddedSource(DatabaseSource[C]):
    """A table, view or query of a database file. Reading it locks the file's sinks out."""

    default_namespace = "main"

    def __init__(self, file: DatabaseFile, subject: TableName | SourceQuery, types: Mapping[str, pa.DataType]) -> None:
        super().__init__(str(file), subject, types)
        self.file = file


@dataclass(frozen=True)
class SpilledRows:
    """Staged rows in temporary files."""

    schema: pa.Schema
    files: tuple[SpillFile, ...]

    def batches(self) -> Iterator[pa.RecordBatch]:
        for file in self.files:
            yield from file.batches()


class EmbeddedSink(DatabaseSink[C, SpilledRows]):
    """A table in a database file. Rows are staged outside it: until the commit, others may be using the file."""

    default_namespace = "main"

    def __init__(self, file: DatabaseFile, name: TableName, write: Write) -> None:
        super().__init__(str(file), name, write)
        self.file = file
        self._files = ExitStack()
        self._cancelled = Event()

    @contextmanager
    def taking_turns(self) -> Iterator[None]:
        """Keep this process's other sinks out of the file. The wait for them has no limit, but can be cancelled."""
        turn = _TURNS.setdefault(self.file.path, Lock())
        while not turn.acquire(timeout=0.05):
            if self._cancelled.is_set() or cancellation().is_set():
                raise RunError(Code.INTERRUPTED, f"The wait for another sink of {self.file} was cancelled.")
        try:
            yield
        finally:
            turn.release()

    def hold(self, batches: pa.RecordBatchReader, *, for_table: bool) -> SpilledRows:
        schema = pa.schema([field.with_type(plain_type(field.type)) for field in batches.schema])
        file = self._files.enter_context(SpillFile(compression="lz4"))
        for batch in batches:
            file.append_batch(batch.cast(schema))
        return SpilledRows(schema, (file,))

    def combine(self, parts: Sequence[SpilledRows]) -> SpilledRows:
        return SpilledRows(parts[0].schema, tuple(file for part in parts for file in part.files))

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self._files.close()
