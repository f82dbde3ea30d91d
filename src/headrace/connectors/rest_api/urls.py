"""URLs, built so that what a user or a server wrote in them stays as it was."""

from collections.abc import Mapping
from urllib.parse import quote, urlencode

import httpx

from headrace.errors import Code, ProjectError
from headrace.secrets import redact

_KEPT = "/%:@!$&'()*+,;=?"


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


def with_missing(url: httpx.URL, params: Mapping[str, object]) -> httpx.URL:
    """Adds the parameters that `url` does not have yet, and leaves its own untouched: they may be signed."""
    pairs = [
        (name, spelled(item))
        for name, value in params.items()
        if name not in url.params
        for item in (value if isinstance(value, list) else [value])
    ]
    if not pairs:
        return url
    added = urlencode(pairs, quote_via=quote).encode()
    return url.copy_with(query=url.query + b"&" + added if url.query else added)


def without(url: httpx.URL, names: Mapping[str, object]) -> httpx.URL:
    for name in names.keys() & url.params.keys():
        url = url.copy_remove_param(name)
    return url


def spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def shown(url: httpx.URL) -> str:
    """Return a URL for messages: with no query, in which a server may have put a credential of its own."""
    return redact(str(url.copy_with(query=None, fragment=None, userinfo=b"")))
