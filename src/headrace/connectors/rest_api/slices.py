"""An endpoint whose window is read in slices, or whose mark is the end of its request."""

import re
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from hashlib import blake2b

import httpx
import pyarrow as pa

from headrace.connectors.records.pieces import KeptRows
from headrace.connectors.records.source import Fetch
from headrace.connectors.records.values import as_json
from headrace.connectors.rest_api.documents import ABSENT, value_at
from headrace.connectors.rest_api.options import Api, Endpoint
from headrace.connectors.rest_api.page_rows import PageRows
from headrace.connectors.rest_api.ranges import Span, range_of
from headrace.connectors.rest_api.side_by_side import SideBySide
from headrace.connectors.rest_api.source import ApiRead, ApiSource
from headrace.contract import Hint, mark_hidden
from headrace.errors import Code, RunError
from headrace.tables import REQUEST_END

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_STAMP = mark_hidden(pa.field(REQUEST_END, pa.timestamp("us", "UTC")))


def is_sliced(endpoint: Endpoint) -> bool:
    return any(found.is_sliced(column) for column, found in endpoint.range_params.items())


class SlicedSource(ApiSource):
    """Reads slices side by side. A row is left out if it lies far outside its slice, or the one before gave it."""

    def __init__(self, name: str, api: Api, endpoint: Endpoint) -> None:
        super().__init__(name, api, endpoint)
        slices = next((found.slices for found in endpoint.range_params.values() if found.slices), None)
        self._at_once = (slices.concurrency or endpoint.concurrency or api.concurrency) if slices else 1
        self._is_stamped = REQUEST_END in endpoint.range_params
        if self._is_stamped and self.declared is not None:
            self.declared = self.columns = self.declared.append(_STAMP)

    def _window(self, endpoint: Endpoint, url: httpx.URL, hint: Hint, read: ApiRead) -> Generator[PageRows, None, None]:
        def pages(number: int, span: Span) -> Generator[tuple[int, PageRows], None, None]:
            narrowing = self._parameters.of_filters(hint) | span.params
            for page in self._pages(endpoint, url, narrowing, read, may_be_absent=True):
                yield number, _stamped(page, span.last.isoformat()) if span.last else _near(page, column, span)

        ranges = range_of(endpoint, hint)
        assert ranges is not None
        column = ranges.column
        walks = (pages(number, span) for number, span in enumerate(ranges.spans()))
        current, before, seen = 0, Counter[bytes](), Counter[bytes]()
        side_by_side = SideBySide[tuple[int, PageRows]](self._at_once, read.fetch.check, read.stopped)
        is_answered = False
        with closing(side_by_side.items(walks)) as numbered:
            for number, page in numbered:
                is_answered = True
                if number != current:
                    current, before, seen = number, seen, Counter()
                yield page if self._is_stamped else page.only(_unseen(page.rows, column, before, seen))
        if endpoint.pagination.last_statuses and not (is_answered or hint.start):
            message = f"{self.label} answered with a status of 'ends_on' for every slice."
            raise RunError(Code.READ_FAILED, message, "Check 'base_url' and the endpoint's path.")

    def _completed(self, kept: KeptRows, hint: Hint, fetch: Fetch) -> pa.Schema:
        found = super()._completed(kept, hint, fetch)
        return pa.schema(_STAMP if field.name == REQUEST_END else field for field in found)


def _near(page: PageRows, column: str, span: Span) -> PageRows:
    first, last = map(str, span.days)
    days = (_DAY.match(str(value_at(row, column))) for row in page.rows)
    return page.only([place for place, day in enumerate(days) if day is None or first <= day[0] <= last])


def _unseen(rows: Sequence[object], column: str, before: Counter[bytes], seen: Counter[bytes]) -> list[int]:
    """Return the places of the rows that are not in `before`, and add all to `seen`.

    Equal rows lie in the same slices only if they show the column, so the others are all kept.
    """
    places = []
    for place, row in enumerate(rows):
        digest = blake2b(as_json(row).encode(errors="backslashreplace"), digest_size=16).digest()
        seen[digest] += 1
        if seen[digest] > before[digest] or value_at(row, column) is ABSENT:
            places.append(place)
    return places


def _stamped(page: PageRows, stamp: str) -> PageRows:
    """Add the column `__request_end` to each object."""
    rows, texts = [], []
    for row, text in zip(page.rows, page.cells().to_pylist(), strict=True):
        is_object = type(row) is dict
        rows.append({**row, REQUEST_END: stamp} if is_object else row)
        texts.append(f'{text.rstrip()[:-1]}{"," if row else ""}"{REQUEST_END}":"{stamp}"}}' if is_object else text)
    return replace(page, rows=rows, written=pa.array(texts, pa.string()))
