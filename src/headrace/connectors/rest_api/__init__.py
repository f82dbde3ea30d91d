"""The endpoints of a JSON API, as sources."""

from collections.abc import Mapping
from pathlib import Path

from headrace.connectors.rest_api.children import ChildSource
from headrace.connectors.rest_api.options import api_options, endpoint_options
from headrace.connectors.rest_api.source import ApiSource
from headrace.connectors.rest_api.undeclared import UndeclaredSource
from headrace.contract import ListedTable, Sink, Source, TableRef, Write
from headrace.errors import Code, ProjectError, suggest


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
            own["path"] = f"/{name}"
            if "for_each" not in own:
                return UndeclaredSource(name, self._api, endpoint_options(name, own))
        return self._source(name, {**self._api.endpoints.get(name, {}), **own}, ())

    def _source(self, name: str, keys: Mapping[str, object], below: tuple[str, ...]) -> ApiSource:
        """Return an endpoint with those that it is read for. `below` are the endpoints that are read for it."""
        endpoint, endpoints = endpoint_options(name, keys), self._api.endpoints
        if endpoint.for_each is None:
            return ApiSource(name, self._api, endpoint)
        parent, chain = endpoint.for_each.endpoint, (*below, name)
        if parent not in endpoints:
            message = f"'for_each' of the endpoint '{name}' names '{parent}', which is no endpoint."
            raise ProjectError(Code.UNKNOWN_NAME, message, suggest(parent, endpoints))
        if parent in chain:
            message = f"Endpoints are read for each other's rows in a circle: {' -> '.join([*chain, parent])}."
            raise ProjectError(Code.BAD_SETTING, message, "Remove 'for_each' from one of them.")
        return ChildSource(name, self._api, endpoint, self._source(parent, endpoints[parent], chain))

    def sink(self, ref: TableRef, write: Write) -> Sink:
        raise ProjectError(Code.UNSUPPORTED, "A rest_api catalog can only be read.", "Give the sink another catalog.")

    def tables(self) -> list[ListedTable]:
        return [ListedTable(name, name) for name in self._api.endpoints]
