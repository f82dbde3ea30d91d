"""The endpoints of a JSON API, as sources."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import httpx
import pyarrow as pa

from headrace.connectors.records.pieces import KeptRows, RowPiece
from headrace.connectors.records.source import Fetch, Pieces, RecordSource, comparisons
from headrace.connectors.records.values import as_json
from headrace.connectors.rest_api.client import Client
from headrace.connectors.rest_api.options import Api, Endpoint, api_options, endpoint_options, remember_named
from headrace.connectors.rest_api.page_rows import rows_of
from headrace.connectors.rest_api.paging import Walk
from headrace.connectors.rest_api.parameters import Parameters
from headrace.connectors.rest_api.requests import Requests, fixed_params
from headrace.connectors.rest_api.rows import JsonRows, refetched
from headrace.connectors.rest_api.transport import Transport, shown
from headrace.contract import Hint, ListedTable, Pushdown, Sink, Source, TableRef, Verdict, Write
from headrace.errors import Code, ProjectError, RunError, suggest, warning
from headrace.filters import Filter, columns_of
from headrace.secrets import redact
from headrace.sql.quoting import fold

_KEPT = "/%:@!$&'()*+,;=?"


class RestApiConnector:
    """A catalog of the endpoints of one API."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._api = api_options(options)
        for name, keys in self._api.endpoints.items():
            endpoint_options(name, keys)

    def source(self, ref: TableRef) -> Source:
        """Return an endpoint as a source. The joint's options go over the endpoint's."""
        own = dict(ref.options)
        name = own.pop("endpoint", ref.table)
        if not isinstance(name, str) or ref.query is not None or ref.function is not None:
            hint = "Name it in 'table', or in options: {endpoint: NAME}."
            raise ProjectError(Code.BAD_SETTING, "A source of a rest_api catalog must name one endpoint.", hint)
        if name not in self._api.endpoints and "path" not in own:
            raise ProjectError(Code.UNKNOWN_NAME, f"There is no endpoint '{name}'.", suggest(name, self._api.endpoints))
        return ApiSource(name, self._api, endpoint_options(name, {**self._api.endpoints.get(name, {}), **own}))

    def sink(self, ref: TableRef, write: Write) -> Sink:
        raise ProjectError(Code.UNSUPPORTED, "A rest_api catalog can only be read.", "Give the sink another catalog.")

    def tables(self) -> list[ListedTable]:
        return [ListedTable(name, name) for name in self._api.endpoints]


class ApiSource(RecordSource):
    """One endpoint as a source."""

    def __init__(self, name: str, api: Api, endpoint: Endpoint) -> None:
        super().__init__(f"The endpoint '{name}'", endpoint.schema, endpoint.undeclared)
        self._api = api
        self._endpoint = endpoint
        url = self._url = _endpoint_url(api.base_url, endpoint.path)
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
        url, body = self._requests(hint).at(self._endpoint.pagination.first_params)
        return redact(f"{self._endpoint.method.upper()} {url}{'' if body is None else f' {as_json(body)}'}")

    def pieces(self, hint: Hint, fetch: Fetch) -> Pieces:
        marked = set(map(fold, hint.watermarks))
        unused = [name for name in self._endpoint.watermark_params if marked and fold(name) not in marked]
        for column in unused:
            message = f"{self.label} has a watermark parameter for '{column}', which is not a watermark column."
            fetch.warnings.append(warning(Code.UNKNOWN_COLUMN, message, suggest(column, hint.watermarks)))
        with closing(Transport(self._api, fetch)) as transport:
            client = Client(self._api, self._endpoint, transport)
            for page in Walk(self._endpoint, fetch.warnings, may_be_absent=bool(hint.start)).pages(
                client, self._requests(hint)
            ):
                yield rows_of(page, self.declared, self._endpoint.flatten, fetch.bad_rows, self._url.path)

    def new_rows(self, hint: Hint) -> KeptRows:
        return JsonRows(hint.earlier, self._endpoint.flatten, (*hint.named, *hint.watermarks))

    def conformed(self, piece: RowPiece, schema: pa.Schema) -> pa.RecordBatch:
        if self.declared is None:
            return refetched(piece, schema, self._endpoint.flatten)
        return super().conformed(piece, schema)

    def read_ahead(self, hint: Hint, fetch: Fetch) -> KeptRows:
        """Read ahead, and ask again without parameters if they hid every row that has some column."""
        kept = super().read_ahead(hint, fetch)
        if not self._parameters.of(hint) or hint.earlier is not None:
            return kept
        if not kept.rows:
            self._add_columns(kept, fetch)
        elif not (hint.start or hint.end) and {*map(fold, hint.named)} - {*map(fold, kept.schema().names)}:
            return super().read_ahead(replace(hint, filters=()), fetch)
        return kept

    def _add_columns(self, kept: KeptRows, fetch: Fetch) -> None:
        """Add the columns of one unfiltered page, and none of its rows."""
        try:
            page = super().read_ahead(Hint(enough=lambda *_: True), fetch)
        except RunError as error:
            message = f"{self.label} has no rows to read, and did not tell its columns: {error.diagnostics[0].message}"
            fetch.warnings.append(warning(Code.UNKNOWN_TYPES, message, "Declare them in 'schema'."))
        else:
            kept.add(pa.RecordBatch.from_pylist([], schema=page.schema()))

    def _requests(self, hint: Hint) -> Requests:
        return Requests(self._url, self._endpoint, self._parameters.of(hint))


def _endpoint_url(base_url: str, path: str) -> httpx.URL:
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
