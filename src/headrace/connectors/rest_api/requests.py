"""Puts the parameters of a page into the query or the body of its request."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, TypeAlias

import httpx

from headrace.connectors.rest_api.client import same_origin, with_missing
from headrace.connectors.rest_api.options import Endpoint

PagePosition: TypeAlias = Mapping[str, object] | httpx.URL
"""Which page to ask for: by parameters, or by a link."""


class Requests:
    """The URL and the body for each position. `narrowing` are the parameters for filters and the watermark."""

    def __init__(self, url: httpx.URL, endpoint: Endpoint, narrowing: Mapping[str, object]) -> None:
        paging = endpoint.pagination
        self._endpoint = endpoint
        self._url = with_missing(url, endpoint.params)
        self._narrowing = dict(narrowing)
        self._bounds = tuple(narrowing)
        is_stated = paging.limit_param in fixed_params(url, endpoint) and not (paging.page_size or paging.limit)
        if paging.size and paging.limit_param and paging.strategy != "none" and not is_stated:
            self._narrowing[paging.limit_param] = paging.size

    def at(self, position: PagePosition) -> tuple[httpx.URL, object]:
        endpoint = self._endpoint
        params = self._narrowing if isinstance(position, httpx.URL) else {**self._narrowing, **position}
        nested = {name: value for name, value in params.items() if _is_nested(name, endpoint)}
        params = {name: value for name, value in params.items() if name not in nested}
        places = endpoint.locations
        in_body = {name: value for name, value in params.items() if places.get(name, endpoint.params_in) == "body"}
        params = {name: value for name, value in params.items() if name not in in_body}
        others = reduce(httpx.URL.copy_remove_param, params.keys() & self._url.params.keys(), self._url)
        url, body = with_missing(others, params), endpoint.body
        if in_body or endpoint.params_in == "body":
            body = {**(body or {}), **in_body}
        for name, value in nested.items():
            body = _with_value(body, name, value)
        if not isinstance(position, httpx.URL):
            return url, body
        is_repeating = endpoint.pagination.repeat_params and same_origin(position, url)
        names = self._bounds if endpoint.pagination.repeat_params == "bounds" else url.params
        repeated = {name: url.params.get_list(name) for name in names}
        return with_missing(position, repeated if is_repeating else {}), body


def fixed_params(url: httpx.URL, endpoint: Endpoint) -> dict[str, object]:
    """Return the parameters that every request has, by the names that would replace them."""
    body = endpoint.body if isinstance(endpoint.body, Mapping) else {}
    nested = {name: value for name, value in _dotted(body) if _is_nested(name, endpoint)}
    return {**url.params, **endpoint.params, **nested, **(body if endpoint.params_in == "body" else {})}


def _is_nested(name: str, endpoint: Endpoint) -> bool:
    """Whether a dotted name is a path into the body: it starts with an object there, or with GraphQL's `variables`."""
    head, dot, _ = name.partition(".")
    body = endpoint.body
    if (
        not dot
        or endpoint.locations.get(name, endpoint.params_in) == "query"
        or not isinstance(body, Mapping)
        or name in body
    ):
        return False
    return isinstance(body.get(head), Mapping) or (head == "variables" and "query" in body and not body.get(head))


def _with_value(body: Any, path: str, value: object) -> dict[str, object]:
    head, dot, rest = path.partition(".")
    holder = body if isinstance(body, Mapping) else {}
    return {**holder, head: _with_value(holder.get(head), rest, value) if dot else value}


def _dotted(body: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in body.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
