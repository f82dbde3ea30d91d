"""The options of a catalog and of its endpoints."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeAlias

import httpx
import msgspec

from headrace import secrets
from headrace.connectors.rest_api.range_options import Range, check_range
from headrace.contract import Options, parse_options
from headrace.errors import Code, ProjectError

Scalar: TypeAlias = str | bool | int | float
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1)]
Concurrency: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=64)]
Status: TypeAlias = Annotated[int, msgspec.Meta(ge=400, le=599)]
TimeFormat: TypeAlias = Literal["iso", "date", "datetime", "datetime_ms", "timestamp", "timestamp_ms"]

_NEEDS = {
    "bearer": ("token",),
    "basic": ("username", "password"),
    "api_key": ("api_key_value",),
    "oauth2": ("token_url", "client_id", "client_secret"),
}
_FALLBACKS = {key: f"REST_API_{key.upper()}" for key in ("token", "username", "password", "client_id", "client_secret")}
_FALLBACKS["api_key_value"] = "REST_API_KEY"
"""The environment variable for each credential that `auth` needs, if the options lack it."""
_SECRET_NAME = re.compile(
    r"(?i)(^key|api.?key|(?<!page)(?<!page_)token|secret|password|authorization|cookie|signature)$"
)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Pagination(Options, frozen=True, kw_only=True):
    """How an endpoint is paged."""

    strategy: Literal["none", "offset", "page_number", "cursor", "link_header", "next_link"]
    page_size: Count | None = None
    limit: Count | None = None
    limit_param: str = "limit"
    offset_param: str = "offset"
    page_param: str = "page"
    start_page: int = 1
    cursor_param: str = "cursor"
    cursor_path: str | None = None
    cursor_field: str = "next_cursor"
    cursor_header: str | None = None
    next_link_path: str = "next"
    total_path: str | None = None
    total_pages_path: str | None = None
    ends_on: Status | list[Status] = []  # noqa: RUF012
    has_more_field: str | None = None
    repeat_params: bool | Literal["bounds"] = True
    max_pages: Count = 100_000

    @property
    def size(self) -> int | None:
        return self.page_size or self.limit or (100 if self.strategy in ("offset", "page_number") else None)

    @property
    def last_statuses(self) -> list[int]:
        return [self.ends_on] if isinstance(self.ends_on, int) else self.ends_on

    @property
    def first_params(self) -> dict[str, int]:
        starts = {"offset": {self.offset_param: 0}, "page_number": {self.page_param: self.start_page}}
        return starts.get(self.strategy, {})


class ForEach(Options, frozen=True, kw_only=True):
    """The endpoint for each of whose rows another one is read."""

    endpoint: str
    columns: dict[str, str] | list[str] = {}  # noqa: RUF012
    key: str | list[str] = []  # noqa: RUF012
    concurrency: Concurrency | None = None


class Endpoint(Options, frozen=True, kw_only=True):
    """The options of one endpoint."""

    path: str
    method: Literal["GET", "POST", "get", "post", "PUT", "PATCH", "DELETE"] = "GET"
    write_method: str | None = None
    batch_size: Count = 1
    """Like `write_method`, and the methods but GET and POST, it is for sinks, which a project's loader refuses."""
    params: dict[str, Scalar | list[Scalar]] = {}  # noqa: RUF012
    headers: dict[str, Scalar] = {}  # noqa: RUF012
    body: Any = None
    response_path: str | None = None
    schema: dict[str, str] | None = None
    undeclared: Literal["warn", "ignore"] = "warn"
    flatten: Annotated[int, msgspec.Meta(ge=0)] = 0
    max_flatten_depth: Annotated[int, msgspec.Meta(ge=0)] | None = None
    pagination: Pagination = Pagination(strategy="none")
    filter_params: dict[str, str | dict[Literal["=", "<", "<=", ">", ">="], str]] = {}  # noqa: RUF012
    watermark_params: dict[str, str] = {}  # noqa: RUF012
    watermark_to_param: str | None = None
    time_format: TimeFormat = "iso"
    range_params: dict[str, Range] = {}  # noqa: RUF012
    params_in: Literal["query", "body"] | None = None
    for_each: ForEach | None = None
    concurrency: Concurrency | None = None

    @property
    def locations(self) -> dict[str, str]:
        """Where each parameter goes that has a place of its own."""
        bounds = (bound for found in self.range_params.values() for bound in (found.start, found.end))
        return {bound.name: bound.location for bound in bounds if bound and bound.location}


class RateLimit(Options, frozen=True, kw_only=True):
    """How fast requests may be sent."""

    requests_per_second: Annotated[float, msgspec.Meta(gt=0)] | None = None
    burst: Count = 1
    max_retries: Annotated[int, msgspec.Meta(ge=0, le=100)] | None = None


class Api(Options, frozen=True, kw_only=True):
    """The options of a rest_api catalog."""

    base_url: str
    auth: Literal["none", "bearer", "basic", "api_key", "oauth2", "aws_sigv4"] = "none"
    token: str | None = None
    username: str | None = None
    password: str | None = None
    api_key_value: str | None = None
    api_key_name: str = "X-API-Key"
    api_key_location: Literal["header", "query"] = "header"
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | None = None
    token_auth_method: Literal["client_secret_post", "client_secret_basic"] = "client_secret_post"
    token_request_body_format: Literal["form", "json"] = "form"
    token_request_extras: dict[str, Scalar] = {}  # noqa: RUF012
    aws_region: str = "us-east-1"
    aws_service: str = "execute-api"
    aws_access_key_id: str | None = None
    aws_secret_access_key: str | None = None
    aws_session_token: str | None = None
    default_headers: dict[str, Scalar] = {}  # noqa: RUF012
    response_format: Literal["json", "csv"] = "json"
    max_flatten_depth: Annotated[int, msgspec.Meta(ge=0)] | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 30
    max_retries: Annotated[int, msgspec.Meta(ge=0, le=100)] = 5
    retry_delay: Annotated[float, msgspec.Meta(ge=0, le=3_600)] = 0.5
    rate_limit: RateLimit | None = None
    concurrency: Concurrency = 4
    max_response_mb: Count = 256
    endpoints: dict[str, dict[str, Any]] = {}  # noqa: RUF012


def api_options(given: Mapping[str, object]) -> Api:
    api = parse_options(Api, given, "a rest_api catalog")
    unset = (key for key in _NEEDS.get(api.auth, ()) if key in _FALLBACKS and getattr(api, key) is None)
    api = msgspec.structs.replace(api, **{key: os.environ.get(_FALLBACKS[key]) or None for key in unset})
    if api.rate_limit and api.rate_limit.max_retries is not None:
        api = msgspec.structs.replace(api, max_retries=api.rate_limit.max_retries)
    remember_secrets(api)
    _check_url("base_url", api.base_url)
    for kind, keys in _NEEDS.items():
        for key in keys:
            if kind == api.auth and getattr(api, key) is None:
                hint = f"Add '{key}', or set {_FALLBACKS[key]}." if key in _FALLBACKS else f"Add '{key}'."
                raise ProjectError(Code.BAD_SETTING, f"'auth' is {kind}, which needs '{key}'.", hint)
            if api.auth == "none" and getattr(api, key) is not None:
                raise ProjectError(Code.BAD_SETTING, f"'{key}' is set, and 'auth' is not.", f"Add 'auth: {kind}'.")
    if bool(api.aws_access_key_id) != bool(api.aws_secret_access_key) or (api.aws_access_key_id and api.auth == "none"):
        message = "'aws_access_key_id' and 'aws_secret_access_key' go together, and with a login by aws_sigv4."
        raise ProjectError(Code.BAD_SETTING, message, "Add what is missing, or remove them.")
    if api.token_url is not None:
        _check_url("token_url", api.token_url)
    _check_headers("default_headers", api.default_headers)
    _check_headers("token", {"Authorization": api.token or ""})
    if api.api_key_location == "header":
        _check_headers("api_key_value", {api.api_key_name: api.api_key_value or ""})
    return api


def endpoint_options(name: str, given: Mapping[str, object], depth: int | None = None) -> Endpoint:
    """`depth` is the catalog's `max_flatten_depth`, which an endpoint's own or its `flatten` goes over."""
    if "flatten" in given and given.get("max_flatten_depth") is not None:
        message = f"The endpoint '{name}' has 'flatten' and 'max_flatten_depth'."
        raise ProjectError(Code.BAD_SETTING, message, "Keep one of them.")
    inherited = {} if "flatten" in given else {"max_flatten_depth": depth}
    endpoint = parse_options(Endpoint, {**inherited, **given}, f"the endpoint '{name}'")
    if endpoint.max_flatten_depth is not None:
        endpoint = msgspec.structs.replace(endpoint, flatten=max(endpoint.max_flatten_depth - 1, 0))
    _check_ranges(name, endpoint)
    remember_named(endpoint.params, endpoint.headers)
    _check_headers("headers", endpoint.headers)
    paging = endpoint.pagination
    if paging.cursor_header is not None and (paging.cursor_path or paging.strategy not in ("cursor", "next_link")):
        other = "'cursor_path'" if paging.cursor_path else f"the strategy {paging.strategy}"
        hint = "Use it with the strategy cursor or next_link, in place of a path."
        raise ProjectError(Code.BAD_SETTING, f"The endpoint '{name}' has 'cursor_header' and {other}.", hint)
    if "body" in (endpoint.params_in, *endpoint.locations.values()) and not isinstance(endpoint.body or {}, Mapping):
        message = f"'body' of the endpoint '{name}' must be a mapping, to take the parameters."
        raise ProjectError(Code.BAD_SETTING, message, "Write it as a mapping, or remove 'params_in'.")
    return endpoint


def _check_ranges(name: str, endpoint: Endpoint) -> None:
    for column, found in endpoint.range_params.items():
        check_range(column, found, name)
    sliced = [column for column, found in endpoint.range_params.items() if found.is_sliced(column)]
    if endpoint.range_params and (endpoint.watermark_params or endpoint.watermark_to_param):
        message = f"The endpoint '{name}' has 'range_params', and also 'watermark_params' or 'watermark_to_param'."
        raise ProjectError(Code.BAD_SETTING, message, "Say it all in 'range_params'.")
    if sliced and (endpoint.for_each or len(sliced) > 1):
        other = "by 'for_each'" if endpoint.for_each else f"by '{sliced[1]}'"
        message = f"The endpoint '{name}' cannot be read in ranges of '{sliced[0]}', and also {other}."
        raise ProjectError(Code.BAD_SETTING, message, "Keep one of them.")


def remember_secrets(api: Api) -> None:
    aws = (api.aws_secret_access_key, api.aws_session_token)
    for secret in (api.token, api.password, api.api_key_value, api.client_secret, *aws):
        secrets.remember(secret)
    remember_named(api.default_headers, api.token_request_extras)


def remember_named(*mappings: Mapping[str, object]) -> None:
    """Mask the headers and parameters whose names say that they hold a secret."""
    for name, value in (item for mapping in mappings for item in mapping.items()):
        if _SECRET_NAME.search(name) and isinstance(value, str) and len(value) >= 8:
            secrets.remember(value)
            secrets.remember(value.removeprefix("Bearer "))


def _check_url(key: str, text: str) -> None:
    """Raise unless `text` is an HTTP URL. The message leaves it out, as it may hold a password."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and not url.userinfo:
            return
    hint = "Write https://HOST/PATH. A user and password go in 'username' and 'password', with 'auth: basic'."
    raise ProjectError(Code.BAD_SETTING, f"'{key}' is not an HTTP URL without a user in it.", hint)


def _check_headers(key: str, headers: Mapping[str, Scalar]) -> None:
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name) or not re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", str(value)):
            hint = "Use printable ASCII, with no line break and no space at either end."
            raise ProjectError(Code.BAD_SETTING, f"'{key}' cannot be sent as the header '{name}'.", hint)
