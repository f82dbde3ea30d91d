"""The one model of a pipeline. Nothing that uses it knows which file format it came from."""

from collections.abc import Callable, Mapping
from dataclasses import field
from fractions import Fraction
from pathlib import Path
from typing import ClassVar, Literal

from headrace.classes import dataclass
from headrace.errors import NOWHERE, Diagnostic, Diagnostics, Place
from headrace.spec.column_names import ColumnNames
from headrace.spec.documents import Entries
from headrace.spec.patterns import Pattern
from headrace.spec.variables import Variables
from headrace.sql.quoting import fold
from headrace.sql.selection import Selection
from headrace.state.checkpoint import TableOrigin
from headrace.state.transitions import Overlap
from headrace.tables import ListedTable, TableRef, Write

_Type = Literal["source", "sql", "python", "sink"]

Columns = Mapping[str, str | None]
"""The names of some columns, in order, each with its DuckDB type. That is None while it is unknown."""
Expand = Callable[[Columns, Diagnostics], str]
"""Gives the SQL of a query over one input with these columns. It may add warnings."""


@dataclass(frozen=True)
class Text:
    """SQL, and the place of its first line."""

    sql: str
    place: Place


@dataclass(frozen=True)
class ColumnRule:
    """A value rule, a mask or a hash."""

    place: Place
    columns: tuple[str, ...]
    """Those that it reads, as they were written."""
    compute: Callable[[Columns], dict[str, str]]
    """Gives the SQL of each column that it replaces or adds, for rows with these columns."""
    target: str | None = None
    """The column that it adds. With None, it replaces its `columns`."""
    needs_text: bool = False


@dataclass(frozen=True)
class Masked:
    """The columns of a source's table whose values no message may show, by their folded names."""

    columns: frozenset[str]
    is_computed_on: bool
    """Whether SQL computes on one before its mask, and so may fail with its value."""


@dataclass(frozen=True)
class Catalog:
    """A named storage: the type of its connector, and its options."""

    name: str
    type: str
    options: Mapping[str, object] = field(repr=False)
    place: Place
    unset: tuple[Diagnostic, ...] = ()
    """Environment variables that its options lack. They are errors only if a joint uses the catalog."""
    missing: Diagnostic | None = None
    """Set if it needs a storage that Headrace lacks. That fails the joints that use it, and no other."""
    read_only: bool = False
    table_map: Mapping[str, str] = field(default_factory=dict)
    """Other names for its tables. The joints have the real ones already."""
    declared_type: str | None = None
    """Its type in the profile, if that is not the connector's."""


@dataclass(frozen=True)
class Engine:
    """A named DuckDB or Spark that runs the SQL."""

    name: str = "duckdb"
    type: str = "duckdb"
    options: Mapping[str, object] = field(default_factory=dict)
    catalogs: tuple[str, ...] | None = None
    place: Place = NOWHERE


@dataclass(frozen=True)
class Watermark:
    """The columns that tell new rows from old ones, and how far a run looks back."""

    columns: tuple[str, ...]
    overlap: Overlap
    place: Place
    column_names: ColumnNames = "keep"
    """Of a dataflow: `columns` may be named as its destination cleans them."""


@dataclass(frozen=True)
class RowLimit:
    """The most rows that one run may delete or reject: a count, or a percentage of all rows."""

    amount: Fraction
    is_percentage: bool
    text: str

    def allows(self, some: int, rows: int) -> bool:
        return some <= (self.amount * rows / 100 if self.is_percentage else self.amount)


@dataclass(frozen=True)
class Mirror:
    """The settings of the mode `mirror`."""

    marks: bool = False
    """Whether a row that is gone stays, with the time in `__deleted_at`."""
    max_deleted: RowLimit | None = None
    chunk_rows: int = 5_000_000


@dataclass(frozen=True)
class Rejects:
    """Where the rows go that a source or a check sets aside, and how many may."""

    table: "SinkJoint"
    """It is not among the pipeline's joints, and has no query."""
    most: RowLimit | None


@dataclass(frozen=True, kw_only=True)
class BaseJoint:
    """A named step of a pipeline."""

    type: ClassVar[_Type]
    name: str
    place: Place
    settings: Entries = field(repr=False)
    """Its keys as they were written."""
    part_of: str | None = None
    """The name of what the user declared, if that took several joints."""
    tags: tuple[str, ...] = ()
    is_replicated: bool = False
    """Whether a replication made it for a table that it found. What is wrong with that table then stops no other."""

    @property
    def label(self) -> str:
        """What reports call it."""
        return self.part_of or self.name

    @property
    def engine(self) -> str | None:
        return self.settings.get("engine")

    def where(self, key: str) -> Place:
        return self.settings.where(key)


@dataclass(frozen=True, kw_only=True)
class SourceJoint(BaseJoint):
    """Reads a table of a catalog."""

    type = "source"
    catalog: str
    storage_name: str | None = None
    """What the user calls the storage, where the catalog has a made-up name. The mark is tied to it."""
    table: TableRef
    selection: Selection
    native_filter: Text | None = None
    watermark: Watermark | None = None
    reads_log: bool = False
    """Whether its mirrors find their changes in the database's log."""
    added_columns: tuple[str, ...] = ()
    """Those that a dataflow's transforms add after the read, which its filter cannot name."""
    varied: Mapping[str, object] = field(default_factory=dict, repr=False)
    """The options that have their values from variables."""
    rules: tuple[ColumnRule, ...] = ()
    """They apply to the outputs of `selection`, in this order."""
    masked: Masked | None = None
    """Set if its own `rules`, or those of its dataflow, have a mask."""
    rejects: Rejects | None = None


@dataclass(frozen=True, kw_only=True)
class SqlJoint(BaseJoint):
    """A query over other joints."""

    type: ClassVar[_Type] = "sql"
    query: Text
    upstream: tuple[str, ...] = ()
    """As stated. The query may read more."""
    expand: Expand | None = None
    """Gives the SQL to use in place of `query`, once the columns of its one input are known."""
    is_quarantine: bool = False
    """Whether its query only leaves out the rows that checks set aside."""
    column_names: ColumnNames = "keep"
    """How the names of its query's columns are cleaned."""
    watermarks: tuple[str, ...] = ()
    """Of a dataflow's query: those of its columns that must hold the watermarks of its table."""


@dataclass(frozen=True, kw_only=True)
class SinkJoint(SqlJoint):
    """Writes the rows of its query to a table of a catalog."""

    type = "sink"
    catalog: str
    storage_name: str | None = None
    table: TableRef
    write: Write
    watermark: Watermark | None = None
    """Of `incremental_append`: a column of the sink's rows."""
    effective_column: str | None = None
    """Of `scd2`: when a version starts. Without it, versions start with the run."""
    per_batch: bool = False
    replaces_window: bool = False
    """Of `delete_insert`: whether a run from a mark replaces the rows in its window of watermarks, and not by key."""
    audit_columns: bool = False
    mirror: Mirror | None = None
    """Set for a mirror. Its `write` is the `replace` whose result it holds, with the declared keys."""
    origin: TableOrigin | None = None
    """For the sink of a replication, the table that it copies."""
    is_intermediate: bool = False
    """Whether a run of a sink that reads it writes it too."""
    audits: tuple["CheckJoint", ...] = ()
    """Checks on its whole table, after each commit. They are not among the pipeline's joints."""
    turn: tuple[int, int] | None = None
    """Of a dataflow: its group, and its order there. It starts when those of a lower order have ended."""

    @property
    def mode(self) -> str:
        """What reports call its write mode."""
        return "mirror" if self.mirror else self.write.mode.value


@dataclass(frozen=True, kw_only=True)
class CheckJoint(SqlJoint):
    """A check. Its query returns the rows of `subject` that fail, or some figure that shows the failure."""

    subject: str
    kind: str
    title: str
    severity: Literal["error", "warning", "quarantine"]
    types: Mapping[str, str | None]
    """Of a `schema` check: the columns that must be there, with their types where stated."""
    failing: str | None = None
    """Of a row-wise check: the condition that a failing row meets, in SQL over the table `subject`."""
    rejects: Rejects | None = None
    """Set for the severity `quarantine`."""

    @property
    def shows_input(self) -> bool:
        """Whether its rows are those of `subject`, and serve only as samples."""
        return self.failing is not None and self.rejects is None


@dataclass(frozen=True, kw_only=True)
class PythonJoint(BaseJoint):
    """A function of the project over other joints."""

    type = "python"
    function: str
    folder: str = "."
    """Where its module is looked for, from the project's folder."""
    upstream: tuple[str, ...]


Joint = SourceJoint | SqlJoint | PythonJoint


@dataclass(frozen=True, kw_only=True)
class Replication:
    """Stands for a source and a sink for each of some tables, which are known only when a command starts."""

    name: str | None
    """None for a one-line copy."""
    place: Place
    settings: Entries = field(repr=False)
    catalog: str
    storage_name: str | None = None
    """As that of a source."""
    to: str
    tables: tuple[Pattern, ...]
    """None at all: every table."""
    exclude: tuple[Pattern, ...]
    defaults: Entries = field(repr=False)
    """The keys of each table."""
    each: tuple[tuple[Pattern, Entries], ...] = field(default=(), repr=False)
    listed: tuple[ListedTable, ...] = field(default=(), repr=False)
    """All tables of its catalog, once a command has asked for them."""
    sinks: tuple[str, ...] = field(default=(), repr=False)
    """The sinks that it has expanded into."""

    @property
    def storage(self) -> str:
        """What checkpoints call the storage that it reads."""
        return self.storage_name or self.catalog

    @property
    def title(self) -> str:
        """What messages call the storage that it reads."""
        return f"the catalog '{self.catalog}'" if self.name else "FROM"


@dataclass(frozen=True)
class Pipeline:
    """A loaded project: its catalogs, joints and engines, and the problems of its files."""

    root: Path
    catalogs: Mapping[str, Catalog] = field(default_factory=dict)
    joints: Mapping[str, Joint] = field(default_factory=dict)
    engines: tuple[Engine, ...] = (Engine(),)
    """The default one first."""
    diagnostics: tuple[Diagnostic, ...] = ()
    broken: frozenset[str] = frozenset()
    """Joints and catalogs that could not be loaded; `shop.*` for a replication's. Naming one is no further error."""
    refused: Mapping[str, Diagnostic] = field(default_factory=dict)
    """The joints that need what Headrace lacks, apart from a `missing` catalog. The others still run."""
    unbuilt: Mapping[str, Callable[[], "Pipeline | None"]] = field(default_factory=dict)
    """By refused dataflow, what builds its joints for an offline test. In `joints` it has only a name."""
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Further names that a command takes, and the joints that they stand for."""
    connections: Mapping[str, Callable[[], Catalog]] | None = None
    """Of a dataflow file: what makes the catalog of each connection, apart from any dataflow."""
    chains: bool = False
    """Whether a source waits for another flow's sink that writes its table. Otherwise it reads the table first."""
    invocation: str | None = ""
    """The flags that select this project, for a hint that prints a command. None for a copy, which has no project."""
    path: Path | None = None
    """The file or folder that it was loaded from. None for a copy."""
    history: Path | None = None
    """The folder for the reports of its runs. None for a copy."""
    variables: Variables = field(default_factory=Variables)
    """The joints have their values already, but for SQL in a database's own dialect, which gets them in a session."""
    replications: tuple[Replication, ...] = ()
    """Their joints are in `joints` only once a command has listed their tables."""

    def is_broken(self, name: str) -> bool:
        return not {fold(name), fold(f"{name.partition('.')[0]}.*")}.isdisjoint(map(fold, self.broken))

    @property
    def audits(self) -> dict[str, CheckJoint]:
        """The audits of all sinks, by name."""
        sinks = (joint for joint in self.joints.values() if isinstance(joint, SinkJoint))
        return {check.name: check for sink in sinks for check in sink.audits}

    @property
    def names(self) -> list[str]:
        """The joints that the user named. The others are checks, and the steps of dataflows."""
        return [name for name, joint in self.joints.items() if joint.part_of is None]
