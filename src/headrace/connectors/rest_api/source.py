"""One endpoint as a source."""

from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from headrace.connectors.records.declared import declared_schema
from headrace.connectors.records.pieces import UntypedRows
from headrace.connectors.records.source import Fetch, Pieces, RecordSource, comparisons
from headrace.connectors.records.values import as_json
from headrace.connectors.rest_api.client import Client
from headrace.connectors.rest_api.options import Api, Endpoint, remember_named
from headrace.connectors.rest_api.paging import Requests, first_position, fixed_params, pages
from headrace.connectors.rest_api.parameters import Parameters
from headrace.connectors.rest_api.transport import Transport
from headrace.connectors.rest_api.urls import endpoint_url, shown
from headrace.contract import Hint, Pushdown, Verdict
from headrace.errors import Code, RunError, suggest, warning
from headrace.filters import Filter, columns_of
from headrace.secrets import redact
from headrace.sql.quoting import fold


class ApiSource(RecordSource):
    """One endpoint as a source."""

    iso_dates = True

    def __init__(self, name: str, api: Api, endpoint: Endpoint) -> None:
        declared = declared_schema(endpoint.schema)
        super().__init__(f"The endpoint '{name}'", declared, ignores_undeclared=endpoint.undeclared == "ignore")
        self._api = api
        self._endpoint = endpoint
        url = endpoint_url(api.base_url, endpoint.path)
        remember_named(url.params, endpoint.body if isinstance(endpoint.body, dict) else {})
        self._parameters = Parameters(endpoint, fixed_params(url, endpoint))
        self.location = shown(url)

    def verdict(self, part: Filter) -> Verdict:
        if names := [name for found in comparisons(part) for name in self._parameters.of_filter(found)]:
            return Verdict(Pushdown.SUPERSET, f"it is sent as '{names[0]}', and checked again")
        reasons = [self._parameters.obstacle(column) for column in sorted(columns_of(part))]
        return Verdict(Pushdown.RESIDUAL, reasons[0] if len(reasons) == 1 else "no one parameter can say it")

    def text(self, hint: Hint) -> str:
        url, body = self._requests(hint).at(first_position(self._endpoint.pagination))
        return redact(f"{self._endpoint.method.upper()} {url}{'' if body is None else f' {as_json(body)}'}")

    def pieces(self, hint: Hint, fetch: Fetch) -> Pieces:
        marked = set(map(fold, hint.watermarks))
        unused = [name for name in self._endpoint.watermark_params if marked and fold(name) not in marked]
        for column in unused:
            message = f"{self.label} has a watermark parameter for '{column}', which is not a watermark column."
            fetch.warnings.append(warning(Code.UNKNOWN_COLUMN, message, suggest(column, hint.watermarks)))
        with closing(Transport(self._api, fetch)) as transport:
            client = Client(self._api, self._endpoint, transport)
            yield from pages(client, self._requests(hint), self._endpoint, fetch.warnings)

    def read_ahead(self, hint: Hint, fetch: Fetch) -> UntypedRows:
        """Read ahead, and ask again without parameters if they hid every row that has some column."""
        kept = super().read_ahead(hint, fetch)
        if not self._parameters.of(hint) or hint.earlier is not None:
            return kept
        if not kept.rows:
            self._add_columns(kept, fetch)
        elif not (hint.start or hint.end) and {*map(fold, hint.named)} - {*map(fold, kept.schema().names)}:
            return super().read_ahead(replace(hint, filters=()), fetch)
        return kept

    def _add_columns(self, kept: UntypedRows, fetch: Fetch) -> None:
        """Add the columns of one unfiltered page, and none of its rows."""
        try:
            page = super().read_ahead(Hint(enough=lambda *_: True), fetch)
        except RunError as error:
            message = f"{self.label} has no rows to read, and did not tell its columns: {error.diagnostics[0].message}"
            fetch.warnings.append(warning(Code.UNKNOWN_TYPES, message, "Declare them in 'schema'."))
        else:
            kept.add(pa.RecordBatch.from_pylist([], schema=page.schema()))

    def _requests(self, hint: Hint) -> Requests:
        url = endpoint_url(self._api.base_url, self._endpoint.path)
        return Requests(url, self._endpoint, self._parameters.of(hint))
