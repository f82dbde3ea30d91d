"""One contender's folder and sink, put back to the same start before each run."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from benchmarks.data import Data
from benchmarks.job import Contender
from benchmarks.measure import Sample, measure
from benchmarks.oracle import Wrong
from benchmarks.task import RESULT, Place, Task
from tests.support.postgres import Database

# DuckDB needs some buffers for each thread, however small the data is.
_LEAST_MEMORY = 100_000_000


class Lane:
    def __init__(self, contender: Contender, task: Task, scale: float, data: Data, folder: Path) -> None:
        self.contender, self.task, self.scale = contender, task, round(scale * task.size, 9)
        self._data = data
        self._start = folder / "start"
        self._start_database: Database | None = None
        self.place = Place(folder / "work")
        self.note = ""

    def set_up(self, timeout: float) -> None:
        self.place.folder.mkdir(parents=True)
        if self.task.sink == "postgres":
            self._start_database = self._data.server.create_database()
            self.place = replace(self.place, sink_database=self._start_database)
        if earlier := self.task.after:
            measure(self.contender.prepare(earlier, self._with_source(earlier)), self.place.folder, timeout)
            if self._start_database and earlier.key:
                self._index(earlier.key)
        self.place = self._with_source(self.task)
        if self._start_database:
            copy = Database(self._data.server, f"{self._start_database.name}_work")
            self.place = replace(self.place, sink_database=copy)
        if self.task.memory_share:
            size = self._data.bytes_in_memory(self.task.table, self.scale)
            limit = max(int(size * self.task.memory_share), _LEAST_MEMORY)
            self.place = replace(self.place, memory_limit=limit)
            self.note = f"{size / 1e6:,.0f} MB of data, {size / limit:.1f} times the limit of {limit / 1e6:,.0f} MB"
        self._command = self.contender.prepare(self.task, self.place)
        self.place.folder.rename(self._start)

    def run(self, timeout: float) -> Sample:
        shutil.copytree(self._start, self.place.folder)
        if self._start_database:
            self._administer(f"CREATE DATABASE {self.place.sink_database.name} TEMPLATE {self._start_database.name}")
            self._administer("CHECKPOINT")
        # Or else the kernel writes the last contender's files in this one's time.
        os.sync()
        return measure(self._command, self.place.folder, timeout)

    def clear(self) -> None:
        shutil.rmtree(self.place.folder, ignore_errors=True)
        if self._start_database:
            self._administer(f"DROP DATABASE IF EXISTS {self._start_database.name}_work WITH (FORCE)")

    def close(self) -> None:
        self.clear()
        if self._start_database:
            self._administer(f"DROP DATABASE {self._start_database.name} WITH (FORCE)")

    def _with_source(self, task: Task) -> Place:
        if task.source == "postgres":
            return replace(self.place, source_database=self._data.database(task.table, self.scale))
        if task.source == "mysql":
            return replace(self.place, source_database=self._data.mariadb_database(task.table, self.scale))
        return replace(self.place, source_file=self._data.file(task.table, self.scale, task.source))

    def _index(self, key: str) -> None:
        """As a table that is merged into would have."""
        if self._start_database.execute("SELECT to_regclass(%s)", [RESULT]) == [(None,)]:
            raise Wrong("its first load wrote no table")
        indexes = self._start_database.execute("SELECT indexdef FROM pg_indexes WHERE tablename = %s", [RESULT])
        if not any(definition.endswith(f"({key})") for (definition,) in indexes):
            self._start_database.execute(f"CREATE UNIQUE INDEX ON {RESULT} ({key})")
        self._start_database.execute("VACUUM (FREEZE, ANALYZE)")

    def _administer(self, statement: str) -> None:
        Database(self._data.server, "postgres").execute(statement)
