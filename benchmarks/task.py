"""What a contender is asked to do, in no tool's terms, and what it answers with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tests.support import mariadb
from tests.support.postgres import Database

RESULT = "result"


@dataclass(frozen=True)
class Task:
    source: Literal["postgres", "mysql", "sqlite", "parquet", "csv", "jsonl"]
    sink: Literal["postgres", "parquet", "delta"]
    table: str = "lineitem"
    size: float = 1
    """A multiple of the benchmark's scale."""
    columns: tuple[str, ...] = ()
    computed: Mapping[str, str] = field(default_factory=dict)
    filter: str | None = None
    downstream: bool = False
    """The source is bare, and a later step has the columns and the filter."""
    sql: str | None = None
    """A later step that reads `input`, in place of the columns and the filter."""
    sorted_by: str | None = None
    memory_share: float | None = None
    """The engine's memory limit, as a share of the table's size in memory."""
    watermark: str | None = None
    key: str | None = None
    """Merge by this column."""
    after: "Task | None" = None
    """What the same contender has done before the clock starts."""

    @property
    def reads_database(self) -> bool:
        return self.source in ("postgres", "mysql", "sqlite")

    @property
    def reads_server(self) -> bool:
        return self.source in ("postgres", "mysql")

    @property
    def is_plain(self) -> bool:
        return not (self.columns or self.computed or self.filter or self.sql)

    def query(self, relation: str) -> str:
        if self.sql:
            return self.sql.format(input=relation)
        outputs = [*(self.columns or ["*"]), *(f"{sql} AS {name}" for name, sql in self.computed.items())]
        return f"SELECT {', '.join(outputs)} FROM {relation}" + (f" WHERE {self.filter}" if self.filter else "")


@dataclass(frozen=True)
class Place:
    """Where a contender works. It writes the table `RESULT`, under `out` or in the sink's database."""

    folder: Path
    source_file: Path | None = None
    """Alone in a folder that has the table's name."""
    source_database: Database | mariadb.Database | None = None
    sink_database: Database | None = None
    memory_limit: int | None = None

    @property
    def out(self) -> Path:
        return self.folder / "out"

    @property
    def source_root(self) -> Path:
        return self.source_file.parents[1]

    @property
    def source_url(self) -> str:
        """The address of a source database, without the options of any one tool."""
        if self.source_database is None:
            return f"sqlite:///{self.source_file}"
        return self.source_database.url.partition("?")[0]

    def write(self, path: str, text: str) -> Path:
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    environment: Mapping[str, str] = field(default_factory=dict)


class Unable(Exception):
    """The tool has no way to do the task."""
