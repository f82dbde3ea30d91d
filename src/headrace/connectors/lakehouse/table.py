"""The parts of a table, as all formats have them, and what a format implements."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import field

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.types import plain_type
from headrace.connectors.lakehouse.folder import Folder
from headrace.contract import Write
from headrace.errors import RunError
from headrace.filters.prune import Statistics

PLACEHOLDER = pa.schema([("_headrace_no_columns_yet", pa.bool_())])
"""The columns of a table that was created only to hold a checkpoint. It counts as missing."""

STORED_NAMES = b"headrace.stored_names"
_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class LiveFile:
    """A data file, with all that it takes to read it. Picklable."""

    data: DataFile
    rows: int | None
    """With the deleted ones. None if the table does not record it."""
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    """Partition values by column, which the file need not hold."""
    deleted: Callable[[], pa.Array] | None = None
    """Gives the positions of the rows that no longer count."""
    obstacle: str | None = None
    """A feature that the file cannot be read without, and that Headrace lacks."""


@dataclass(frozen=True)
class Partition:
    """A partition field: a column, and the transform of its values."""

    name: str
    column: str
    transform: str = "identity"


@dataclass(frozen=True)
class TableLayout:
    """The columns as data files store them (see `stored_as`), and how rows are shared out among files."""

    schema: pa.Schema
    partitions: tuple[Partition, ...] = ()


@dataclass(frozen=True)
class NewFile:
    """A data file that this load wrote, with what the table will record about it."""

    file: LiveFile
    name: str
    """Its path within the table's folder."""
    partition: tuple[pa.Scalar, ...]
    statistics: Mapping[str, Statistics]
    """Of the columns that are not nested. Bounds are true ones, in the column's type, and leave NaN out."""
    nans: Mapping[str, int]


@dataclass(frozen=True)
class TableChange:
    """What one commit does to a table."""

    layout: TableLayout
    added: Sequence[NewFile] = ()
    removed: Sequence[LiveFile] = ()
    empties: bool = False
    """Whether every file that the table has is removed, whatever `removed` says."""
    state: str | None = None
    """The name of the new checkpoint, `NO_STATE` to remove the stored one, or None to leave it."""
    changes_rows: bool = True
    """False for a compaction, which readers of the table's changes skip."""
    is_frequent: bool = False
    """As in `Write`."""


class TableVersion(ABC):
    """One version of a table, or the fact that there is none."""

    layout: TableLayout | None
    folder: Folder
    """For a missing table, getting it may ask the catalog, which only a write may do."""
    state: str
    """The name of the checkpoint that belongs to this version, or `NO_STATE`."""
    properties: Mapping[str, str] = {}
    commits = 0
    """How many commits led to this version."""
    nearest_types: Mapping[pa.DataType, pa.DataType]
    """What the format stores in place of the types that it lacks, after the rules that all formats share."""
    data_folder = ""
    """Where new data files go within `folder`, with a closing slash."""
    stores_partition_columns = True

    @property
    def exists(self) -> bool:
        return self.layout is not None and self.layout.schema.names != PLACEHOLDER.names

    @property
    @abstractmethod
    def files(self) -> Sequence[LiveFile]: ...

    @property
    @abstractmethod
    def version(self) -> str:
        """A text that differs for any other rows of the existing table, and for any other table."""

    def has_rows(self) -> bool:
        return any(file.rows is None or file.rows > len(file.deleted() if file.deleted else ()) for file in self.files)

    @abstractmethod
    def statistics(self, file: int, column: pa.Field) -> Statistics:
        """What the table's own records prove about a column that is not nested, in the file at this place."""

    @abstractmethod
    def partition_of(self, file: int) -> Hashable | None:
        """The partition of the file at this place, or None if the table has been partitioned otherwise since."""

    @abstractmethod
    def check_write(self, write: Write, layout: TableLayout) -> None:
        """Refuse a write that would break a rule of the table, or that the format cannot record."""

    def identify(self, fields: Sequence[pa.Field]) -> list[pa.Field]:
        """New or retyped columns, with whatever the format knows them by in data files."""
        return list(fields)

    @abstractmethod
    def partition_values(self, partition: Partition, values: pa.Array) -> pa.Array:
        """The partition of each value of its column."""

    def removal_obstacle(self, file: LiveFile) -> RunError | None:
        """Why this file cannot be taken out of the table on its own, if it cannot."""
        return None

    def is_followed_by(self, file: NewFile) -> bool:
        """Whether the commit that overtook `publish` is known to have added this file, even if it is gone by now."""
        return False

    @abstractmethod
    def publish(self, change: TableChange) -> None:
        """Commit the version that directly follows this one, or raise Overtaken. Then remove what has expired."""


class LakehouseTable(ABC):
    """The place of a Delta or Iceberg table. Picklable."""

    location: str
    ignored_options: Mapping[str, str] = {}
    """The options of the catalog that have no effect, each with the reason."""

    @abstractmethod
    def head(self) -> TableVersion:
        """The latest version. Creates nothing."""

    def head_to_write(self) -> TableVersion:
        """The latest version, after whatever it takes for a missing table to have a `folder`."""
        return self.head()

    @abstractmethod
    def missing(self) -> RunError:
        """The error for a source whose table does not exist."""


def stored_as(field: pa.Field, *, number: int | None = None, names: Sequence[str] = ()) -> pa.Field:
    """`field`, which files hold under the id `number`, or under one of `names`."""
    notes = {} if number is None else {_ID: str(number)}
    return field.with_metadata(notes | ({STORED_NAMES: json.dumps(list(names))} if names else {}))


def field_id(field: pa.Field) -> int | None:
    number = (field.metadata or {}).get(_ID)
    return None if number is None else int(number)


def plain_schema(fields: Iterable[pa.Field]) -> pa.Schema:
    return pa.schema((field.name, plain_type(field.type)) for field in fields)


def identity(field: pa.Field) -> tuple[object, ...]:
    """Equal for two fields if a file written for one serves the other."""
    inner = (identity(field.type.field(index))[2:] for index in range(field.type.num_fields))
    return field.name, field.type, field_id(field), *inner
