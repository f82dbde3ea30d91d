"""One endpoint of a JSON API as a source."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from threading import Event
from urllib.parse import quote

import httpx
import pyarrow as pa

from headrace.connectors.records.hints import comparisons
from headrace.connectors.records.pieces import KeptRows, RowPiece
from headrace.connectors.records.source import Fetch, Pieces, RecordSource
from headrace.connectors.records.values import Rows, as_json
from headrace.connectors.rest_api.client import Client, Token
from headrace.connectors.rest_api.options import Api, Endpoint, remember_named
from headrace.connectors.rest_api.page import Page
from headrace.connectors.rest_api.page_rows import PageRows, rows_of
from headrace.connectors.rest_api.paging import Walk
from headrace.connectors.rest_api.parameters import Parameters
from headrace.connectors.rest_api.requests import Requests, fixed_params
from headrace.connectors.rest_api.rows import JsonRows, refetched
from headrace.connectors.rest_api.transport import Transport, shown
from headrace.contract import Hint, Pushdown, Verdict
from headrace.errors import Code, Diagnostic, ProjectError, RunError, suggest, warning
from headrace.filters import Filter, columns_of
from headrace.secrets import redact
from headrace.sql.quoting import fold

_KEPT = "/%:@!$&'()*+,;=?"


class ApiRead:
    """What all requests of one read share, on whichever endpoint and thread."""

    def __init__(self, api: Api, fetch: Fetch, at_once: int) -> None:
        self.fetch = fetch
        self.stopped = Event()
        """Set when the read has ended, or has failed. Requests that are under way are then given up."""
        self.token = Token()
        self.latest: dict[tuple[str, bool], Page] = {}
        """The last page with rows, by its endpoint and whether it was a single object."""
        self.transport = Transport(api, replace(fetch, check=self._check), at_once)

    def close(self) -> None:
        self.transport.close()

    def _check(self) -> None:
        self.fetch.check()
        if self.stopped.is_set():
            raise RunError(Code.INTERRUPTED, "The read has ended.")


class ApiSource(RecordSource):
    """One endpoint as a source."""

    is_flat_in_rivet = False
    """Whether its project is Rivet's, and leaves flattening to a default that differs there."""

    def __init__(self, name: str, api: Api, endpoint: Endpoint) -> None:
        super().__init__(f"The endpoint '{name}'", endpoint.schema, endpoint.undeclared)
        if endpoint.method.upper() not in ("GET", "POST"):
            message = f"{self.label} has the method {endpoint.method}, which writes, so it is no source."
            raise ProjectError(Code.BAD_SETTING, message, "Give the source options: {method: GET}.")
        self.name = name
        self._api = api
        self._at_once = 1
        self._endpoint = endpoint
        url = self._url = endpoint_url(api.base_url, endpoint.path)
        remember_named(url.params, endpoint.body if isinstance(endpoint.body, dict) else {})
        self._parameters = Parameters(endpoint, fixed_params(url, endpoint))
        self.location = shown(url)

    def set_rows_aside(self) -> None:
        self.sets_rows_aside = True

    def verdict(self, part: Filter) -> Verdict:
        if names := [name for found in comparisons(part) for name in self._parameters.of_filter(found)]:
            return Verdict(Pushdown.SUPERSET, f"it is sent as '{names[0]}', and checked again")
        reasons = [self._parameters.obstacle(column) for column in sorted(columns_of(part))]
        return Verdict(Pushdown.RESIDUAL, reasons[0] if len(reasons) == 1 else "no one parameter can say it")

    def text(self, hint: Hint) -> str:
        requests = Requests(self._url, self._endpoint, self._parameters.of(hint))
        url, body = requests.at(self._endpoint.pagination.first_params)
        return redact(f"{self._endpoint.method.upper()} {url}{'' if body is None else f' {as_json(body)}'}")

    def pieces(self, hint: Hint, fetch: Fetch) -> Pieces:
        marked = set(map(fold, hint.watermarks))
        unsliced = (column for column, found in self._endpoint.range_params.items() if not found.slices)
        mapped = (*self._endpoint.watermark_params, *unsliced)
        unused = [name for name in mapped if marked and fold(name) not in marked]
        for column in unused:
            message = f"{self.label} has a watermark parameter for '{column}', which is not a watermark column."
            fetch.warnings.append(warning(Code.UNKNOWN_COLUMN, message, suggest(column, hint.watermarks)))
        with closing(ApiRead(self._api, fetch, self._at_once)) as read:
            yield from self._pieces(hint, read)

    def _pieces(self, hint: Hint, read: ApiRead) -> Pieces:
        for page in self._window(self._endpoint, self._url, hint, read):
            yield rows_of(page, self.declared, self._endpoint.flatten, read.fetch.bad_rows, self._url.path)

    def parent_rows(self, hint: Hint, read: ApiRead) -> Generator[Rows, None, None]:
        """Yield the rows of each page as they came, for an endpoint that is read for each of them."""
        for page in self._window(self._endpoint, self._url, hint, read):
            yield page.objects()

    def _window(self, endpoint: Endpoint, url: httpx.URL, hint: Hint, read: ApiRead) -> Generator[PageRows, None, None]:
        return self._pages(endpoint, url, self._parameters.of(hint), read, may_be_absent=bool(hint.start))

    def _pages(
        self, endpoint: Endpoint, url: httpx.URL, narrowing: Mapping[str, object], read: ApiRead, *, may_be_absent: bool
    ) -> Generator[PageRows, None, None]:
        client = Client(self._api, endpoint, read.transport, read.token)
        walk = Walk(endpoint, read.fetch.warnings, may_be_absent=may_be_absent)
        for page in walk.pages(client, Requests(url, endpoint, narrowing)):
            if page.rows:
                read.latest[self.name, page.is_single] = page
                single, listed = read.latest.get((self.name, True)), read.latest.get((self.name, False))
                if single and listed:
                    single.check_beside(listed)
            yield PageRows.of(page, endpoint)

    def new_rows(self, hint: Hint) -> KeptRows:
        return JsonRows(hint.earlier, self._endpoint.flatten, (*hint.named, *hint.watermarks))

    def conformed(self, piece: RowPiece, schema: pa.Schema) -> pa.RecordBatch:
        if self.declared is None:
            return refetched(piece, schema, self._endpoint.flatten)
        return super().conformed(piece, schema)

    def read_ahead(self, hint: Hint, fetch: Fetch) -> KeptRows:
        """Read ahead, and ask again without parameters if they hid every row that has some column."""
        kept = super().read_ahead(hint, fetch)
        if not self._narrows(hint) or hint.earlier is not None:
            return kept
        if not kept.rows:
            self._add_columns(kept, fetch)
        elif not hint.is_windowed and {*map(fold, hint.named)} - {*map(fold, kept.schema().names)}:
            return super().read_ahead(replace(hint, filters=(), implied=Hint().implied), fetch)
        return kept

    def _completed(self, kept: KeptRows, hint: Hint, fetch: Fetch) -> pa.Schema:
        found = super()._completed(kept, hint, fetch)
        if self.is_flat_in_rivet and (nested := [field.name for field in found if pa.types.is_nested(field.type)]):
            message = f"{self.label} keeps '{nested[0]}' nested, where Rivet gives dotted columns and JSON text."
            advice = "For those, set 'max_flatten_depth: 3' on the catalog; or else 'flatten: 0' on the endpoint."
            fetch.warnings.append(Diagnostic(Code.FILE_DETECTED, message, advice, severity="notice"))
        return found

    def _add_columns(self, kept: KeptRows, fetch: Fetch) -> None:
        """Add the columns of one unfiltered page, and none of its rows."""
        try:
            page = super().read_ahead(Hint(enough=lambda *_: True), fetch)
        except RunError as error:
            message = f"{self.label} has no rows to read, and did not tell its columns: {error.diagnostics[0].message}"
            fetch.warnings.append(warning(Code.UNKNOWN_TYPES, message, "Declare them in 'schema'."))
        else:
            kept.add(pa.RecordBatch.from_pylist([], schema=page.schema()))

    def _narrows(self, hint: Hint) -> bool:
        """Whether the hint may keep rows from being fetched."""
        return bool(self._parameters.of(hint))


def endpoint_url(base_url: str, path: str) -> httpx.URL:
    """Append `path` to the path of `base_url`. Either may have a query."""
    base = httpx.URL(base_url)
    if path.startswith(("http://", "https://")):
        raise ProjectError(Code.BAD_SETTING, "'path' is a whole URL.", "Write only what follows 'base_url'.")
    tail, _, query = path.partition("?")
    head = base.raw_path.decode().partition("?")[0]
    joined = f"{head.rstrip('/')}/{quote(tail.lstrip('/'), safe=_KEPT)}" if tail else head
    queries = [part for part in (base.query.decode(), quote(query, safe=_KEPT)) if part]
    target = f"{joined}?{'&'.join(queries)}" if queries else joined
    return base.copy_with(raw_path=target.encode(), fragment=None)
