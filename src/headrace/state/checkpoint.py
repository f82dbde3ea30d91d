"""What a sink stores about its inputs, and the JSON that it is stored as. docs/formats.md describes it."""

from base64 import b64decode, b64encode
from typing import Annotated, TypeAlias

import msgspec

from headrace.errors import Code, RunError
from headrace.state import migrations
from headrace.state.marks import Kind, Mark


class _Stored(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class LowerBound(msgspec.Struct, frozen=True, array_like=True):
    """The least value of a watermark column that a run reads."""

    mark: Mark
    inclusive: bool

    def __lt__(self, other: "LowerBound") -> bool:
        return self.mark < other.mark or (not other.mark < self.mark and self.inclusive > other.inclusive)


Marks: TypeAlias = dict[str, Mark]
LowerBounds: TypeAlias = dict[str, LowerBound]
"""By column. A column that has had no value yet is left out."""


class Region(_Stored, frozen=True, kw_only=True):
    """Rows, by their watermarks. A part that is None does not restrict them."""

    floors: LowerBounds | None = None
    """Some column is past its floor, or has a value and no floor."""
    ceiling: Marks | None = None
    """Every column is NULL or at most its ceiling."""
    start: Mark | None = None
    end: Mark | None = None
    """The first column is in [start, end)."""


class Filters(_Stored, frozen=True, kw_only=True):
    """Which rows of a source reach a sink. `source` and `downstream` are DuckDB SQL over the table's `columns`."""

    query: str | None = None
    """A digest of the part of the source's query that decides its rows, and of the options that variables give."""
    native: str | None = None
    source: tuple[str, ...] = ()
    downstream: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    opaque: str | None = None
    """What keeps them from being evaluated again. `downstream` is then only their text."""

    def same_as(self, other: "Filters") -> bool:
        """Whether both have the same conditions, in any order."""

        def essence(filters: Filters) -> object:
            return filters.query, filters.native, set(filters.source), set(filters.downstream)

        return essence(self) == essence(other)


class ProcessedInterval(_Stored, frozen=True, kw_only=True):
    """A region whose rows went through one set of filters, in consecutive runs or in a replay."""

    filters: int
    region: Region
    is_replay: bool = False
    clock: str | None = None
    native_clock: str | None = None
    """What `now()` was, in the engine and in the database, where the filters ask."""
    last_clock: str | None = None
    last_native_clock: str | None = None
    """What it was in the last run, if the interval stands for several runs with different clocks."""


class FolderNotes(_Stored, frozen=True, kw_only=True):
    """What a source's files have shown besides their schema, for the runs that no longer see them."""

    format: str | None = None
    """Their format, if the source states one and their extensions told it."""
    unsettled: str | None = None
    """The columns of which some part has had no value, with no type there, as Arrow in Base64."""
    spellings: dict[str, tuple[str, ...]] = {}
    """By column, the ways of writing dates and numbers that its values have proved."""
    last_folder: Mark | None = None
    """In a table of dated folders, the start of the latest one that was read."""


class StreamState(_Stored, frozen=True, kw_only=True):
    """How far one source has been loaded into one sink."""

    id: str
    """Names its rows in the ledger."""
    revision: str = ""
    sink: str
    source: str
    table: str
    columns: dict[str, Kind]
    parts_by: str | None = None
    """What tells the source's parts apart, if it has any. Every mark and floor is then named `PART:COLUMN`."""
    marks: Marks = {}
    floors: LowerBounds | None = None
    """Where the next run starts. None: at the beginning, as there is no mark."""
    filters: tuple[Filters, ...] = ()
    current: int = 0
    passes: tuple[ProcessedInterval, ...] = ()
    disputed: tuple[Region, ...] = ()
    """The overlap at each change of filters. Only the ledger can tell which of these rows were delivered."""
    schema: str | None = None
    """The source's last schema, as Arrow in Base64. A later run may find other types, or no row to tell them."""
    bases: tuple[tuple[str, ...], ...] = ()
    """The lists of columns that fingerprints were made from. None at all: the sink keeps no ledger."""
    barren: bool = False
    """Whether the sink has had no row from this source yet, so that it may be empty although there is a mark."""
    expressions: dict[str, str] = {}
    """By folded name, a digest of the expression of each of the sink's columns, as of the last run."""
    folder: FolderNotes | None = None
    files: str = ""
    """By `__file_modification_time`: the ids of the files from the floor on that have been read, in Base64."""

    def __post_init__(self) -> None:
        bounds = [self.marks, {column: floor.mark for column, floor in (self.floors or {}).items()}]
        used = [self.current, *(found.filters for found in self.passes)] if self.floors is not None else []
        if any(self._kind_of(name) != mark.kind for marks in bounds for name, mark in marks.items()):
            raise ValueError("a mark does not fit its column")
        if not self.columns or self.marks.keys() != (self.floors or {}).keys():
            raise ValueError("its marks and floors do not match")
        if not all(0 <= number < len(self.filters) for number in used):
            raise ValueError("it names filters that it does not have")

    def _kind_of(self, name: str) -> Kind | None:
        if self.parts_by is None:
            return self.columns.get(name)
        column = name.partition(":")[2]
        return self.columns.get(column) if column else "number"


class LogPosition(_Stored, frozen=True, kw_only=True):
    """Where a mirror stands in its source's log. Only the connector that made it reads `position` and what follows."""

    name: str
    """What the server knows the reader by, as a slot. Empty if it keeps nothing for it."""
    position: str | None = None
    """Where the next read starts, as the server spells it. None: the table is to be compared first."""
    server: str | None = None
    """What tells the server and its history from others."""
    table: str | None = None
    """A digest of all by which the table's rows can change with no entry in the log."""
    waits_for: tuple[str, ...] = ()
    """Stands for open transactions whose writes the log may not have after `position`."""


class MirrorState(_Stored, frozen=True, kw_only=True):
    """What a mirror's rows were made from."""

    rows: int
    """In the table, less the marked ones."""
    digest: str | None = None
    """Of the declaration and the sources' columns; without `ranges`, of their versions too. None proves nothing."""
    ranges: str | None = None
    """The ranges of keys with their checksums, as Arrow in Base64."""
    rows_expected: int | None = None
    """While a first load is unfinished, the rows of the source that it has to read in all."""
    primary_key: tuple[str, ...] = ()
    """The one that Headrace gave the table."""
    log: LogPosition | None = None
    logged_at: float | None = None
    """When `log` was stored, in seconds since 1970."""


class TableOrigin(_Stored, frozen=True, kw_only=True):
    """The table that a replication copies into this one."""

    storage: str
    namespace: str | None = None
    table: str


class RejectsMark(_Stored, frozen=True, kw_only=True):
    """How far a sink has gone past the rows that a joint has set aside."""

    sink: str
    source: str
    run: str
    """The time in the id of the last run whose rejects it has passed."""
    modified: int | None = None
    """The time of the newest file among them, in nanoseconds since 1970."""


class Document(_Stored, frozen=True, kw_only=True):
    """A table's checkpoint: the states of the streams that load it by watermark, or that of its mirror."""

    format: int
    tracks: tuple[StreamState, ...]
    mirror: MirrorState | None = None
    origin: TableOrigin | None = None
    rejects: tuple[RejectsMark, ...] = ()
    packed: str | None = None
    """As stored, the tracks that have parts: their JSON in xz and Base64. `decode` moves them to `tracks`."""


class _Header(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]


def encode(
    states: tuple[StreamState, ...] = (),
    mirror: MirrorState | None = None,
    origin: TableOrigin | None = None,
    rejects: tuple[RejectsMark, ...] = (),
) -> str:
    """Return the checkpoint document for these states, in the newest format."""
    plain = tuple(state for state in states if state.parts_by is None)
    packed = _pack([state for state in states if state.parts_by is not None]) if len(plain) < len(states) else None
    newest = migrations.newest_format()
    document = Document(format=newest, tracks=plain, mirror=mirror, origin=origin, rejects=rejects, packed=packed)
    return msgspec.json.encode(document).decode()


def decode(document: str | None, sink: str) -> Document:
    """Read a checkpoint document of any released format. `sink` is for messages."""
    newest = migrations.newest_format()
    if document is None:
        return Document(format=newest, tracks=())
    try:
        if (found := msgspec.json.decode(document, type=_Header).format) > newest:
            message = f"The checkpoint of '{sink}' has format {found}, from a newer Headrace; this one reads {newest}."
            raise RunError(Code.BAD_CHECKPOINT, message, "Upgrade Headrace.")
        read = msgspec.convert(migrations.upgraded(msgspec.json.decode(document)), Document)
        if read.packed is None:
            return read
        return msgspec.structs.replace(read, tracks=(*read.tracks, *_unpack(read.packed)), packed=None)
    except (msgspec.DecodeError, RecursionError) as error:
        raise damaged(sink, error) from error


def _pack(states: list[StreamState]) -> str:
    """Compress states. The dictionary is large, as each part recurs in the marks, the floors and the passes."""
    import lzma

    settings = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 1 << 22}]
    return b64encode(lzma.compress(msgspec.json.encode(states), filters=settings)).decode()


def _unpack(text: str) -> list[StreamState]:
    import lzma

    try:
        return msgspec.json.decode(lzma.decompress(b64decode(text)), type=list[StreamState])
    except (lzma.LZMAError, ValueError) as error:
        raise msgspec.DecodeError(str(error)) from error


def damaged(sink: str, cause: Exception) -> RunError:
    hint = "Restore it; or rebuild the sink with --full-refresh; or use 'headrace state reset', then 'state set'."
    return RunError(Code.BAD_CHECKPOINT, f"The checkpoint of '{sink}' is damaged: {cause}.", hint)
