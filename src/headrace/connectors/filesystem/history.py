"""What earlier runs have stored about a table of files, and how it joins what today's files show."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import Contents
from headrace.connectors.datafiles.types import by_name, is_number, widen
from headrace.connectors.inference.earlier import NOTHING_EARLIER, Earlier
from headrace.contract import is_hidden
from headrace.contract.folders import EarlierRun
from headrace.sql.quoting import fold
from headrace.state.arrow import encode_schema, schema_from
from headrace.state.checkpoint import FolderNotes


@dataclass(frozen=True, eq=False)
class TableHistory:
    """The columns that a table had in earlier runs."""

    columns: Sequence[pa.Field] = ()
    shown: Earlier = NOTHING_EARLIER
    is_binding: bool = False
    """Whether it stands for old files that are not opened. If not, it serves only while no file has a row."""
    format: str | None = None
    """As `FolderNotes.format`."""

    @classmethod
    def of(cls, runs: Sequence[EarlierRun], *, skips_files: bool) -> "TableHistory":
        noted = [run for run in runs if run.notes]
        is_binding = skips_files and bool(noted)
        runs = noted if is_binding else runs
        columns = by_name(each for run in runs for each in run.schema if not is_hidden(each))
        found = by_name(each for run in runs for each in _as_found(run))
        spellings = _united(run.notes.spellings.items() for run in runs if run.notes)
        shown = Earlier(
            {fold(each.name): each.type for each in found}, spellings, frozenset(each.name for each in found)
        )
        return cls(columns, shown, is_binding, next((run.notes.format for run in noted if run.notes), None))

    @property
    def earlier(self) -> Earlier:
        """What the types and spellings of new files depend on."""
        return self.shown if self.is_binding else NOTHING_EARLIER

    def merged(self, fields: Sequence[pa.Field]) -> list[pa.Field]:
        """Return the earlier columns and then the new ones, each wide enough for its old and its new values."""
        new = {fold(each.name): each for each in fields}
        old = []
        for column in self.columns:
            own = new.pop(fold(column.name), None)
            is_blank = own is None or pa.types.is_null(own.type)
            old.append(pa.field(column.name, column.type if own is None or is_blank else self._wider(own)))
        return [*old, *new.values()]

    def notes(self, contents: Sequence[Contents], schema: pa.Schema, format_name: str | None) -> FolderNotes:
        """Return what the next run must know of the old files and of these, besides their `schema`."""
        earlier = (pa.field(name, kind) for name, kind in self.earlier.types.items())
        found = by_name([*(each for own in contents for each in own.found()), *earlier])
        given = {fold(each.name): each.type for each in schema}
        unsettled = [
            each for each in found if _has_gap(each.type) and given.get(fold(each.name), each.type) != each.type
        ]
        spellings = _united([self.earlier.spellings.items(), *(own.spellings().items() for own in contents)])
        return FolderNotes(
            format=format_name,
            unsettled=encode_schema(pa.schema(unsettled)) if unsettled else None,
            spellings={name: tuple(sorted(names)) for name, names in sorted(spellings.items())},
        )

    def _wider(self, own: pa.Field) -> pa.DataType:
        earlier = self.shown.types[fold(own.name)]
        wider = widen(earlier, own.type)
        # Inferred decimals all have 38 digits, so none holds another. The new one was chosen for the old values too.
        return own.type if is_number(earlier) and is_number(own.type) and not is_number(wider) else wider


NO_HISTORY = TableHistory()


def _as_found(run: EarlierRun) -> list[pa.Field]:
    unsettled = {fold(each.name): each for each in schema_from(run.notes.unsettled if run.notes else None)}
    return [unsettled.get(fold(each.name), each) for each in run.schema if not is_hidden(each)]


def _has_gap(kind: pa.DataType) -> bool:
    """Whether some part of a type is unknown, as all its values were NULL, `[]` or `{}`."""
    if not kind.num_fields:
        return bool(pa.types.is_null(kind) or pa.types.is_struct(kind))
    return any(_has_gap(kind.field(index).type) for index in range(kind.num_fields))


def _united(sources: Iterable[Iterable[tuple[str, Iterable[str]]]]) -> dict[str, frozenset[str]]:
    united: dict[str, frozenset[str]] = {}
    for spellings in sources:
        for column, names in spellings:
            united[column] = united.get(column, frozenset()).union(names)
    return united
