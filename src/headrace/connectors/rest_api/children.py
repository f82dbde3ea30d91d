"""An endpoint that is read once for each row of another. The rows of each parent are a part, with a mark of its own."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from threading import Event
from typing import Any, TypeVar

import httpx
import pyarrow as pa

from headrace.connectors.records.hints import implied_on
from headrace.connectors.records.pieces import KeptRows, RowPiece
from headrace.connectors.records.source import Fetch, Pieces
from headrace.connectors.records.values import Rows
from headrace.connectors.rest_api.client import path_hint
from headrace.connectors.rest_api.options import Api, Endpoint
from headrace.connectors.rest_api.page_rows import PageRows, rows_of
from headrace.connectors.rest_api.parents import Parent, Parents, members_of
from headrace.connectors.rest_api.placeholders import Placeholders
from headrace.connectors.rest_api.side_by_side import SideBySide
from headrace.connectors.rest_api.source import ApiRead, ApiSource, endpoint_url
from headrace.connectors.rest_api.transport import shown
from headrace.contract import Hint, Parts, Pushdown, Verdict, cancellation, mark_hidden
from headrace.errors import Code, ProjectError, RunError, warning
from headrace.filters import TRUE, Filter
from headrace.sql.quoting import fold

T = TypeVar("T")

_PART = mark_hidden(pa.field("__parent", pa.string()))


class ChildSource(ApiSource):
    """An endpoint with `for_each` as a source."""

    def __init__(self, name: str, api: Api, endpoint: Endpoint, parent: ApiSource) -> None:
        super().__init__(name, api, endpoint)
        assert endpoint.for_each is not None
        self._at_once = endpoint.for_each.concurrency or endpoint.concurrency or api.concurrency
        self._placeholders = Placeholders(name, endpoint, parent.name, api.endpoints)
        self._parents = Parents(name, parent, endpoint.for_each, self._placeholders.fields)
        self._added: pa.Schema | None = None
        """The added columns, if the endpoint has a declared schema."""
        if len({*map(fold, self._parents.columns), _PART.name}) <= len(self._parents.columns):
            message = f"'for_each' of the endpoint '{name}' adds a column whose name is taken."
            raise ProjectError(Code.DUPLICATE_COLUMN, message, "Give each of its 'columns' a name of its own.")
        if (own := self.declared) is not None:
            self._added = pa.schema(self._declared_field(own, column) for column in self._parents.columns)
            lacking = (field for field in self._added if field.name not in own.names)
            self.declared = self.columns = pa.schema([*own, *lacking, _PART])

    def _declared_field(self, own: pa.Schema, column: str) -> pa.Field:
        """Return an added column with the type that this endpoint declares, or else its parent, or else as text."""
        field, above = self._parents.columns[column], self._parents.source.declared
        if column in own.names:
            return own.field(column)
        return pa.field(column, above.field(field).type if above and field in above.names else pa.string())

    def parts(self) -> Parts:
        parents = self._parents
        by = ", ".join(f"{parents.source.name}.{field}" for field in parents.key)
        return Parts(_PART.name, by, tuple(parents.columns))

    def part_names(self) -> Iterable[str]:
        def check() -> None:
            if cancelled.is_set():
                raise RunError(Code.INTERRUPTED, f"{self.label} was cancelled while it was read.")

        cancelled = cancellation()
        with closing(ApiRead(self._api, Fetch(check), self._at_once)) as read:
            return self._parents.part_names(read)

    def verdict(self, part: Filter) -> Verdict:
        if self._added and implied_on(part, self._added) != TRUE:
            reason = f"it chooses the rows of '{self._parents.source.name}' to make requests for, and is checked again"
            return Verdict(Pushdown.SUPERSET, reason)
        return super().verdict(part)

    def text(self, hint: Hint) -> str:
        own = self._placeholders.restored(super().text(hint))
        return f"{own} for each row of {self._parents.source.text(self._parents.hint_for_source(hint, self._added))}"

    def parent_rows(self, hint: Hint, read: ApiRead) -> Generator[Rows, None, None]:
        return self._of_each_parent(
            hint, read, lambda page, parent, _: self._with_columns(page.objects(), parent, parent.columns)
        )

    def _pieces(self, hint: Hint, read: ApiRead) -> Pieces:
        def piece_of(page: PageRows, parent: Parent, url: httpx.URL) -> RowPiece:
            origin = url.path if self._placeholders.is_in_path else f"{url.path} ({self._parents.described(parent)})"
            piece = rows_of(page, self.declared, self._endpoint.flatten, read.fetch.bad_rows, origin)
            columns = parent.columns | {_PART.name: parent.part}
            if isinstance(piece, pa.Array):
                return self._cells_with_columns(piece, page, parent, columns)
            return self._with_columns(piece, parent, columns)

        return self._of_each_parent(hint, read, piece_of)

    def _of_each_parent(
        self, hint: Hint, read: ApiRead, convert: Callable[[PageRows, Parent, httpx.URL], T]
    ) -> Generator[T, None, None]:
        """Yield what `convert` makes of each page, in the order of the parents."""

        asked: deque[httpx.URL] = deque(maxlen=2)
        answered = Event()

        def converted(parent: Parent) -> Generator[T, None, None]:
            endpoint = self._placeholders.filled(parent.values)
            own = replace(hint, start=hint.parts.get(parent.part, hint.start))
            try:
                asked.append(url := endpoint_url(self._api.base_url, endpoint.path))
                for page in self._window(endpoint, url, own, read):
                    answered.set()
                    yield convert(page, parent, url)
            except httpx.InvalidURL as error:
                message = f"{self.label} has no valid URL for {self._parents.described(parent)[:200]}: {error}."
                raise RunError(Code.BAD_VALUE, message, "Leave that parent out by a filter.") from None

        have_marks = bool(hint.watermarks) or _PART.name in (hint.columns or ())
        with closing(self._parents.chosen(hint, self._added, read, have_marks=have_marks)) as parents:
            yield from SideBySide[T](self._at_once, read.fetch.check, read.stopped).items(map(converted, parents))
        if asked and not (answered.is_set() or hint.start or hint.parts):
            self._report_no_page(asked[0], read, is_error=len(asked) > 1 and hint.implied == Hint().implied)

    def _report_no_page(self, url: httpx.URL, read: ApiRead, *, is_error: bool) -> None:
        """Tell that each parent got a status of `ends_on` at once. One, or a filter's few, may rightly do so."""
        message = f"{self.label} answered with a status of 'ends_on' for every parent, as at {shown(url)}."
        hint = path_hint(url)
        if is_error:
            raise RunError(Code.READ_FAILED, message, hint)
        read.fetch.warnings.append(warning(Code.BAD_SETTING, message, hint))

    def _with_columns(self, rows: Rows, parent: Parent, columns: Mapping[str, Any]) -> Rows:
        for row in rows:
            self._lacking(row, parent, columns)
        return [{**row, **columns} for row in rows]

    def _cells_with_columns(
        self, cells: pa.Array, page: PageRows, parent: Parent, columns: Mapping[str, Any]
    ) -> pa.Array:
        """Write the columns into the text of each row, whose own values stay as they were written."""
        every, texts = members_of(columns), []
        for cell, row in zip(cells.to_pylist(), (row for row in page.rows if type(row) is dict), strict=True):
            lacking = self._lacking(row, parent, columns)
            members = every if lacking is columns else members_of(lacking)
            texts.append(f"{cell.rstrip()[:-1]}{',' if row and members else ''}{members}}}")
        return pa.array(texts, cells.type)

    def _lacking(self, row: Mapping[str, Any], parent: Parent, columns: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the columns that a row does not have itself. Raises if it has one with another value."""
        if row.keys().isdisjoint(columns):
            return columns
        for name in columns:
            if name in row and row[name] != columns[name]:
                message = f"{self.label} gave a row with its own '{name}', for {self._parents.described(parent)}, "
                message += "and 'for_each' adds a column of that name with another value."
                raise RunError(Code.DUPLICATE_COLUMN, message, "Give the added column another name in 'columns'.")
        return {name: value for name, value in columns.items() if name not in row}

    def _narrows(self, hint: Hint) -> bool:
        return super()._narrows(hint) or (hint.implied != Hint().implied and self._parents.are_named_in(hint))

    def _completed(self, kept: KeptRows, hint: Hint, fetch: Fetch) -> pa.Schema:
        found = super()._completed(kept, hint, fetch)
        return pa.schema([*(field for field in found if field.name != _PART.name), _PART])
