"""A source whose storage declares no types.

With a declared schema its rows stream. Without one, `schema()` reads them ahead, and the read comes from the rows kept.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import field
from typing import Any, TypeAlias

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.inference.shapes import MOST_COLUMNS
from headrace.connectors.records.bad_rows import misfit_rows, row_text
from headrace.connectors.records.hints import hint_of, is_within
from headrace.connectors.records.pieces import (
    DECLARE,
    KeptRows,
    KeptSplits,
    RowPiece,
    TypedRows,
    UntypedRows,
    conformed,
    declared_schema,
)
from headrace.contract import BadRows, Hint, Meter, ScanPlan, ScanRequest, Snapshot, Source, Verdict
from headrace.contract.bad_rows import SET_ASIDE
from headrace.errors import Code, Diagnostic, RunError, suggest, warning
from headrace.filters import Filter, columns_of
from headrace.filters.evaluate import mask_of
from headrace.secrets import redact
from headrace.sql.quoting import fold

Pieces: TypeAlias = Generator[RowPiece, None, None]

_FEW_ROWS = 5_000
"""Up to here a limit is checked after every piece, and from here on whenever the rows have doubled."""


@dataclass
class Fetch:
    """One read of the storage."""

    check: Callable[[], None]
    """Raises once the read is cancelled."""
    meter: Meter = field(default_factory=Meter)
    warnings: list[Diagnostic] = field(default_factory=list)
    rows: int = 0
    bad_rows: BadRows | None = None
    """Takes the rows that cannot be read. Without it, such a row is an error."""


@dataclass(frozen=True)
class Prefetched:
    """The rows that were read to find the schema, and the hint that they answer."""

    hint: Hint
    kept: KeptRows
    fetch: Fetch
    schema: pa.Schema


class RecordSource(Source):
    """The base of sources that give dicts or batches, and may have to be read to know their types."""

    may_be_read_again = False
    how_to_declare = "Declare its columns in 'schema', as NAME: TYPE."

    def __init__(self, label: str, types: Mapping[str, str] | None, undeclared: str) -> None:
        """`label` is what messages call it. The others are its options `schema` and `undeclared`."""
        self.label = label
        self.declared = self.columns = declared_schema(types)
        self.ignores_undeclared = undeclared == "ignore"
        self.reads_ahead = self.declared is None
        self.ahead: Prefetched | None = None
        self.sets_rows_aside = False
        self._hint = Hint()

    @abstractmethod
    def pieces(self, hint: Hint, fetch: Fetch) -> Pieces:
        """Yield at least the rows that `hint` asks for. The caller stops at the limit."""

    @abstractmethod
    def verdict(self, part: Filter) -> Verdict:
        """Say how far the storage applies a filter, which is never exactly."""

    @abstractmethod
    def text(self, hint: Hint) -> str: ...

    def new_rows(self, hint: Hint) -> KeptRows:
        """Return a place to keep its pieces in."""
        return UntypedRows(hint.earlier)

    def conformed(self, piece: RowPiece, schema: pa.Schema) -> pa.RecordBatch:
        """Convert a piece that was not read ahead."""
        try:
            return conformed(piece, schema)
        except RunError as error:
            index, reason = next(iter(misfit_rows(piece, schema).items()), (None, ""))
            if index is None:
                raise
            message = f"{reason} {self.label} gave it in the row {redact(row_text(piece, index))[:200]}"
            raise RunError(Code.BAD_VALUE, message, f"{DECLARE} {SET_ASIDE}") from error

    def read_ahead(self, hint: Hint, fetch: Fetch) -> KeptRows:
        kept, next_check = self.new_rows(hint), 0
        kept.bad_rows = fetch.bad_rows = BadRows() if self.sets_rows_aside else None
        with closing(self.pieces(hint, fetch)) as pieces:
            for piece in pieces:
                kept.add(piece)
                fetch.rows = kept.rows
                fetch.check()
                if hint.enough and len(piece) and kept.rows >= next_check:
                    if hint.enough(kept.rows, kept.reader()):
                        break
                    next_check = 0 if kept.rows < _FEW_ROWS else 2 * kept.rows
        return kept

    def expect(self, hint: Hint) -> None:
        if hint != self._hint:
            self.ahead = None
        self._hint = hint

    def schema(self, *, sample: bool = False) -> pa.Schema:
        if self.declared is None and self.ahead is None:
            if sample:
                message = f"{self.label} has no declared schema, and is not read until a run."
                raise RunError(Code.UNKNOWN_TYPES, message, "A run finds them. To see them now, declare 'schema'.")
            hint = self._hint
            fetch: Fetch = Fetch(lambda: hint.tick(fetch.rows))
            kept = self.read_ahead(hint, fetch)
            self.columns = self._completed(kept, hint, fetch)
            fetch.warnings += kept.warnings(self.label)
            self.ahead = Prefetched(hint, kept, fetch, self.columns)
        return self.columns

    def inferred(self) -> Mapping[str, bool]:
        return self.ahead.kept.inferred() if self.ahead else {}

    def keep_text(self, columns: Collection[str]) -> pa.Schema:
        assert self.ahead is not None
        self.columns = pa.schema(f.with_type(pa.string()) if f.name in columns else f for f in self.ahead.schema)
        return self.columns

    def plan(self, request: ScanRequest) -> ScanPlan:
        hint = self.ahead.hint if self.ahead and self.has_read(request) else hint_of(request)
        return ScanPlan(request, tuple(map(self.verdict, request.filters)), self.text(hint), hint_of(request).limit)

    def has_read(self, request: ScanRequest) -> bool:
        """Whether the request's rows were read ahead. Only a window can ask for more than its joint's hint did."""
        if self.ahead is None:
            return False
        had, wanted = self.ahead.hint, hint_of(request)
        if had.is_windowed and not set(map(fold, wanted.watermarks)) <= set(map(fold, had.watermarks)):
            return False
        for part, start in had.parts.items():
            if start != (own := wanted.parts.get(part, wanted.start)) and not is_within(own, start, "greater_equal"):
                return False
        return is_within(wanted.start, had.start, "greater_equal") and is_within(wanted.end, had.end, "less_equal")

    def open(self, *, track_commits: bool = False) -> Snapshot:
        return _RecordSnapshot(self)

    def __getstate__(self) -> dict[str, Any]:
        """The kept rows stay in this process, and travel in the splits."""
        return vars(self) | {"ahead": None, "_hint": Hint()}

    def _completed(self, kept: KeptRows, hint: Hint, fetch: Fetch) -> pa.Schema:
        """Return the rows' schema, with the known columns that a few rows, or none, may lack."""
        fields = list(kept.schema())
        is_partial = hint.is_windowed or not kept.rows
        known = [*(hint.earlier or ()), *(pa.field(name, mark.type) for name, mark in hint.start.items())]
        if is_partial:
            known += [pa.field(name, pa.null()) for name in (*hint.watermarks, *hint.named)]
        places = {fold(found.name): place for place, found in enumerate(fields)}
        for other in known:
            if (place := places.setdefault(fold(other.name), len(fields))) == len(fields):
                fields.append(other)
            elif fields[place].type == pa.null():
                fields[place] = fields[place].with_type(other.type)
        if not is_partial and (untyped := [found.name for found in fields if found.type == pa.null()]):
            message = f"{self.label} gave only NULLs for {_listed(untyped)}, so a new sink makes that INTEGER."
            fetch.warnings.append(warning(Code.UNKNOWN_TYPES, message, self.how_to_declare))
        unmarked = not kept.rows and any(fields[places[fold(name)]].type == pa.null() for name in hint.watermarks)
        if unmarked or not fields:
            raise RunError(
                Code.UNKNOWN_TYPES, f"{self.label} gave no rows, so its columns are unknown.", self.how_to_declare
            )
        return pa.schema(fields)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:10]) + (", ..." if len(names) > 10 else "")


class _RecordSnapshot(Snapshot):
    def __init__(self, source: RecordSource) -> None:
        super().__init__()
        self._source = source
        self._cancelled = False

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        ahead, request = self._source.ahead, plan.request
        if ahead is not None and self._source.has_read(request):
            # What the read ahead cost is reported once, however often its rows are used.
            self.meter, ahead.fetch.meter = self.meter + ahead.fetch.meter, Meter()
            self.warnings += ahead.fetch.warnings
            ahead.fetch.warnings.clear()
            kept = ahead.kept
        elif self._source.sets_rows_aside:
            kept = self._read_here(request)
        else:
            return [request]
        if kept.bad_rows:
            self.bad_rows += (copy(kept.bad_rows),)
            self.bad_rows[-1].good = self._count_in_window(kept, request)
        return KeptSplits(kept, self._schema(request.columns), kept.rows if plan.limit is None else plan.limit)

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        if isinstance(split, ScanRequest):
            yield from self._batches(split, self._schema(split.columns), None)
        else:
            yield split

    def _read_here(self, request: ScanRequest) -> KeptRows:
        """Read all of a request now, as a split may be read in another process, where its bad rows would be lost."""
        marked = sorted(columns_of(request.window.filter)) if request.window else []
        kept = TypedRows(self._schema(dict.fromkeys([*request.columns, *marked])))
        kept.bad_rows = BadRows()
        for batch in self._batches(request, kept.schema(), kept.bad_rows):
            kept.add(batch)
        return kept

    def _count_in_window(self, kept: KeptRows, request: ScanRequest) -> int:
        if request.window is None:
            return kept.rows
        schema, mask = self._schema(sorted(columns_of(request.window.filter))), mask_of(request.window.filter)
        return sum(mask(batch).true_count for batch in KeptSplits(kept, schema, kept.rows))

    def _batches(self, request: ScanRequest, schema: pa.Schema, bad_rows: BadRows | None) -> Iterator[pa.RecordBatch]:
        hint, fetch = hint_of(request), Fetch(self._check, self.meter, self.warnings, bad_rows=bad_rows)
        left = hint.limit
        if left == 0:
            return
        seen: set[str] = set()
        try:
            with closing(self._source.pieces(hint, fetch)) as pieces:
                for piece in pieces:
                    self._check()
                    piece = piece if left is None or left >= len(piece) else piece[:left]
                    if self._source.declared is not None and len(seen) < MOST_COLUMNS:
                        seen.update(piece.schema.names if isinstance(piece, pa.RecordBatch) else set().union(*piece))
                    if len(piece):
                        yield self._source.conformed(piece, schema)
                    if left is not None and not (left := left - len(piece)):
                        break
        finally:
            self._warn_of_names(seen, request)

    def cancel(self) -> None:
        self._cancelled = True

    def _check(self) -> None:
        if self._cancelled:
            raise RunError(Code.INTERRUPTED, f"{self._source.label} was cancelled while it was read.")

    def _schema(self, names: Iterable[str]) -> pa.Schema:
        columns = self._source.schema() if self._source.columns is None else self._source.columns
        return pa.schema([columns.field(name) for name in names])

    def _warn_of_names(self, seen: set[str], request: ScanRequest) -> None:
        source = self._source
        if source.declared is None or not seen:
            return
        if (extra := sorted(map(str, seen - set(source.declared.names)))) and not source.ignores_undeclared:
            message = f"{source.label} also gave {_listed(extra)}, which 'schema' lacks, so that is not read."
            hint = "Add it to 'schema', or set 'undeclared: ignore' beside that."
            self.warnings.append(warning(Code.UNKNOWN_COLUMN, message, hint))
        if absent := [name for name in request.columns if name not in seen]:
            message = f"{source.label} gave no row with {_listed(absent)} of its 'schema', so that is NULL."
            self.warnings.append(warning(Code.UNKNOWN_COLUMN, message, suggest(absent[0], map(str, seen))))
