"""The endpoints of a JSON API, as sources."""

from collections.abc import Mapping
from pathlib import Path

from headrace.connectors.rest_api.children import ChildSource
from headrace.connectors.rest_api.options import api_options, endpoint_options
from headrace.connectors.rest_api.slices import SlicedSource, is_sliced
from headrace.connectors.rest_api.source import ApiSource
from headrace.connectors.rest_api.undeclared import UndeclaredSource
from headrace.contract import ListedTable, Sink, Source, TableRef, Write
from headrace.errors import Code, ProjectError, suggest


class RestApiConnector:
    """A catalog of the endpoints of one API."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        self._api = api_options(options)
        self._root = root
        for name, keys in self._api.endpoints.items():
            endpoint_options(name, keys, self._api.max_flatten_depth)

    def source(self, ref: TableRef) -> Source:
        """Return an endpoint as a source. The joint's options go over the endpoint's."""
        own = dict(ref.options)
        name = own.pop("endpoint", ref.table)
        if not isinstance(name, str) or ref.query is not None or ref.function is not None:
            hint = "Name it in 'table', or in options: {endpoint: NAME}."
            raise ProjectError(Code.BAD_SETTING, "A source of a rest_api catalog must name one endpoint.", hint)
        keys = {**self._api.endpoints.get(name, {"path": f"/{name}"}), **own}
        depth = self._api.max_flatten_depth
        if name in self._api.endpoints or own.keys() & {"path", "for_each", "range_params"}:
            source = self._source(name, keys, ())
        else:
            source = UndeclaredSource(name, self._api, endpoint_options(name, keys, depth))
        is_default = depth is None and keys.keys().isdisjoint(("flatten", "max_flatten_depth"))
        source.is_flat_in_rivet = is_default and (self._root / "rivet.yaml").is_file()
        return source

    def _source(self, name: str, keys: Mapping[str, object], below: tuple[str, ...]) -> ApiSource:
        """Return an endpoint with those that it is read for. `below` are the endpoints that are read for it."""
        endpoint, endpoints = endpoint_options(name, keys, self._api.max_flatten_depth), self._api.endpoints
        if endpoint.for_each is None:
            return (SlicedSource if is_sliced(endpoint) else ApiSource)(name, self._api, endpoint)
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
