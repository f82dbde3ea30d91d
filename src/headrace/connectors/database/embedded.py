"""What the databases that live in one file share: their options, waits for locks, and staging outside that file."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Any, TypeVar, cast

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.connector import DatabaseConnector
from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import write_failed
from headrace.connectors.database.names import TableName
from headrace.connectors.database.source import DatabaseSource
from headrace.connectors.database.spilled import SpilledRows, SpillingSink
from headrace.connectors.database.stored import StoredFileSource
from headrace.connectors.database.target import SinkTable
from headrace.connectors.database.turns import taking_turns
from headrace.connectors.waiting import LockTimeout, Patience
from headrace.contract import Options, Sink, Source, Stored, Write, parse_options
from headrace.errors import Code, ProjectError, RunError

T = TypeVar("T")


class FileOptions(Options, frozen=True, kw_only=True):
    """The options of a DuckDB or SQLite catalog."""

    path: str | None = None
    database: str | None = None
    schema: str | None = None
    lock_timeout: LockTimeout = 20


@dataclass(frozen=True)
class DatabaseFile(ABC):
    """A DuckDB or SQLite file, and how long to wait for its lock."""

    path: Path
    namespace: str | None
    lock_timeout: float
    default_namespace = "main"

    @abstractmethod
    def reading(self, locked: Code) -> Any:
        """Connect in a transaction that can change nothing. `locked` is the error's code for giving up on a lock."""

    @abstractmethod
    def writing(self, table: TableName) -> AbstractContextManager[Any]:
        """Connect in a transaction, and commit it if the block ends well. A missing file or schema is created."""

    @abstractmethod
    def is_locked(self, error: Exception) -> bool: ...

    def __str__(self) -> str:
        return str(self.path)

    def looking(self) -> AbstractContextManager[Any]:
        """Open the file for a sink, as `reading` does."""
        return closing(self.reading(Code.WRITE_FAILED))

    def when_free(self, attempt: Callable[[], T], code: Code) -> T:
        """Repeat `attempt` for as long as it fails on another program's lock. `code` is for giving up."""
        results: list[T] = []

        def succeeds(pause: float) -> bool:
            try:
                results.append(attempt())
            except Exception as error:
                if not self.is_locked(error):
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


class EmbeddedConnector(DatabaseConnector):
    """The connector of a database file."""

    file_class: type[DatabaseFile]

    def store(self, options: Mapping[str, object]) -> DatabaseFile:
        kind = self.source_class.dialect
        given = parse_options(FileOptions, options, f"a {kind} catalog")
        paths = [path for path in (given.path, given.database) if path]
        if len(paths) != 1 or paths[0] == ":memory:" or "\0" in paths[0]:
            message = f"A {kind} catalog must name one database file."
            raise ProjectError(Code.BAD_SETTING, message, "Set 'path' to the file; 'database' means the same.")
        return self.file_class((self.root / Path(paths[0]).expanduser()).resolve(), given.schema, given.lock_timeout)


class EmbeddedSource(DatabaseSource[C]):
    """A table, view or query of a database file. Reading it locks the file's sinks out."""

    def connect(self) -> Any:
        if not self.store.path.is_file():
            hint = "Correct the path. A relative one starts at the project."
            raise RunError(Code.UNREACHABLE, f"There is no database file {self.store}.", hint)
        with self.errors():
            return self.store.reading(Code.UNREACHABLE)


class EmbeddedSink(SpillingSink[C]):
    """A table in a database file. Rows are staged outside it: until the commit, others may be using the file."""

    table_class: Callable[[Any, TableName], SinkTable[C, SpilledRows]]
    source_class: type[EmbeddedSource[C]]

    def __init__(self, file: DatabaseFile, name: TableName, write: Write) -> None:
        super().__init__(file, name, write)
        self._cancelled = Event()

    @contextmanager
    def looking(self) -> Iterator[SinkTable[C, SpilledRows] | None]:
        if not self.store.path.exists():
            yield None
            return
        with self._turn(), self.errors(), self.store.looking() as connection:
            yield self.table_class(connection, self.name)

    @contextmanager
    def writing(self) -> Iterator[SinkTable[C, SpilledRows]]:
        try:
            with self._turn(), self.errors(), self.store.writing(self.name) as connection:
                yield self.table_class(connection, self.name)
        except OSError as error:
            raise write_failed(self.name, error) from error

    def survey(self, sinks: Sequence[tuple[Sink, pa.Schema]]) -> Sequence[Stored | None]:
        if not self.store.path.exists():
            return [None] * len(sinks)
        found: list[Stored | None] = []
        with self._turn(), self.errors(), self.store.looking() as connection:
            for sink, rows in sinks:
                target = self.table_class(connection, cast("EmbeddedSink[C]", sink).name)
                # Taking any key for our own can only find more to alter.
                existing = target.describe()
                is_shaped = existing is not None and not target.would_reshape(existing, rows, target.primary_key())
                found.append(self.bookkeeping(target).stored() if is_shaped else None)
        return found

    def _turn(self) -> AbstractContextManager[None]:
        return taking_turns(self.store.path, self._cancelled)

    def as_source(self, rows: pa.Schema) -> Source:
        return StoredFileSource(self.source_class(self.store, self.name, {}), self.store.path)

    def cancel(self) -> None:
        self._cancelled.set()
