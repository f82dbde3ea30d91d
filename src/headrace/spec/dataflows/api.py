"""A dataflow's API connection and source, as the options of a rest_api catalog."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from headrace.errors import Code, Diagnostics, ProjectError, tuning_notice
from headrace.options import parse_options
from headrace.spec.dataflows.api_ranges import OLDER_KEYS, RangeKeys, idle_keys, in_rows, range_options
from headrace.spec.documents import Entries
from headrace.spec.model import Watermark
from headrace.synonyms import suggest_word

_Count = Annotated[int, msgspec.Meta(ge=1)]

_CATALOG = {
    **{key: key for key in ("base_url", "username", "password", "api_key_value", "default_headers", "timeout")},
    **{key: key for key in ("token_url", "client_id", "client_secret", "scope", "token_auth_method", "max_retries")},
    **{key: key for key in ("token_request_body_format", "token_request_extras", "retry_delay", "max_response_mb")},
    **{key: key for key in ("aws_region", "aws_service", "aws_access_key_id", "aws_secret_access_key")},
    "aws_session_token": "aws_session_token",
    "auth_token": "token",
    "concurrency": "concurrency",
    "api_key_header": "api_key_name",
}
_ENDPOINT = {
    **{key: key for key in ("method", "params", "body", "filter_params", "schema", "undeclared")},
    "params_in": "params_in",
    "flatten": "flatten",
    "for_each": "for_each",
    "data_path": "response_path",
}
_PAGINATION = (
    *("page_size", "max_pages", "cursor_path", "cursor_param", "next_link_path", "total_path"),
    *("offset_param", "limit_param", "page_param", "start_page", "has_more_field", "repeat_params"),
    *("cursor_header", "total_pages_path", "ends_on"),
)
_TEXTS = ("username", "password", "auth_token", "api_key_value", "client_id", "client_secret", "endpoint")
_AUTH_OF = {"auth_token": "bearer", "username": "basic", "password": "basic", "api_key_value": "api_key"}
_AUTH_OF |= dict.fromkeys(("token_url", "client_id", "client_secret"), "oauth2")
_AuthType = Literal["", "none", "bearer", "basic", "api_key", "oauth2", "oauth2_client_credentials", "aws_sigv4"]
_REPEATED = {"opaque": False, "repeat_query_bounds": "bounds"}


class ApiKeys(RangeKeys, frozen=True, kw_only=True):
    base_url: str
    auth_type: _AuthType | None = None
    auth_token: str | None = None
    username: str | None = None
    password: str | None = None
    api_key_header: str | None = None
    api_key_value: str | None = None
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | None = None
    token_auth_method: Literal["client_secret_post", "client_secret_basic"] | None = None
    token_request_body_format: Literal["form", "json"] | None = None
    token_request_extras: dict[str, Any] | None = None
    aws_region: str | None = None
    aws_service: str | None = None
    aws_access_key_id: str | None = None
    aws_secret_access_key: str | None = None
    aws_session_token: str | None = None
    default_headers: dict[str, Any] | None = None
    timeout: float | None = None
    max_retries: int | None = None
    retry_delay: float | None = None
    rate_limit_delay: Annotated[float, msgspec.Meta(ge=0)] | None = None
    max_response_mb: _Count | None = None
    concurrency: _Count | None = None
    endpoints: dict[str, dict[str, Any]] | None = None

    endpoint: str = ""
    method: Literal["GET", "POST", "get", "post"] | None = None
    params: dict[str, Any] | None = None
    body: Any = None
    params_in: Literal["query", "body"] | None = None
    for_each: dict[str, Any] | None = None
    data_path: str | None = None
    schema: dict[str, str] | None = None
    undeclared: Literal["warn", "ignore"] | None = None
    flatten: Annotated[int, msgspec.Meta(ge=0)] | None = None
    filter_params: dict[str, str | dict[Literal["=", "<", "<=", ">", ">="], str]] | None = None

    pagination_type: Literal["none", "offset", "page_number", "cursor", "link_header", "next_link"] | None = None
    page_size: _Count | None = None
    max_pages: _Count | None = None
    cursor_path: str | None = None
    cursor_param: str | None = None
    next_link_path: str | None = None
    cursor_header: str | None = None
    total_path: str | None = None
    total_pages_path: str | None = None
    ends_on: int | list[int] | None = None
    offset_param: str | None = None
    limit_param: str | None = None
    page_param: str | None = None
    start_page: int | None = None
    has_more_field: str | None = None
    repeat_params: bool | None = None
    next_link_bound_mode: Literal["opaque", "repeat_query_bounds"] | None = None
    offset_max_workers: _Count | None = None


def api_catalog(connection: Entries, source: Entries) -> tuple[Mapping[str, object], str]:
    """The catalog's options, and the name of the flow's endpoint. The keys of `source` go over `connection`'s."""
    merged = _merged(connection, source)
    keys, given = _parsed(merged)
    name = keys.endpoint or "/"

    options = Entries(connection.place)
    for old, new in _CATALOG.items():
        if old in given:
            options.put(new, given[old], merged.where(old))
    options.put("auth", _auth(keys, merged), merged.where("auth_type"))
    if keys.rate_limit_delay:
        options.put("rate_limit", {"requests_per_second": 1 / keys.rate_limit_delay}, merged.where("rate_limit_delay"))
    endpoints = {other: _other_endpoint(connection, merged["endpoints"], other) for other in keys.endpoints or ()}
    options.put("endpoints", endpoints | {name: _endpoint(merged)}, source.place)
    return options, name


def api_watermark(
    watermark: Watermark | None, connection: Entries, source: Entries, remarks: Diagnostics
) -> Watermark | None:
    """Return a source's watermark as its rows have it. What its keys do not do goes to `remarks`."""
    merged = _merged(connection, source)
    keys, _ = _parsed(merged)
    remarks += idle_keys(merged)
    if keys.offset_max_workers:
        remarks.append(tuning_notice("offset_max_workers", merged.where("offset_max_workers")))
    return watermark and in_rows(watermark, keys, merged)


def _merged(connection: Entries, own: Entries) -> Entries:
    merged = Entries(connection.place)
    for layer in (connection, own):
        for key, value in layer.items():
            # Only a number is taken as it was spelled: text may be a secret that has replaced its variable's name.
            is_number = key in _TEXTS and isinstance(value, int | float) and key in layer.spellings
            merged.put(key, layer.spellings[key] if is_number else value, layer.where(key))
    return merged


def _parsed(merged: Entries) -> tuple[ApiKeys, dict[str, Any]]:
    """Return the keys, and those that are set."""
    keys = parse_options(ApiKeys, merged, "an API's 'configure'", merged.where)
    given = {key: value for key, value in msgspec.structs.asdict(keys).items() if value is not None}
    return keys, given


def _endpoint(merged: Entries) -> dict[str, object]:
    keys, given = _parsed(merged)
    paging = {key: given[key] for key in _PAGINATION if key in given}
    if keys.pagination_type is None and (stray := paging.keys() - {"page_size", "max_pages", "total_path", "ends_on"}):
        key = min(stray)
        message = f"'{key}' is set, and 'pagination_type' is not, so only one page would be read."
        raise ProjectError(Code.BAD_SETTING, message, "Add 'pagination_type'.", merged.where(key))
    if keys.next_link_bound_mode:
        paging.setdefault("repeat_params", _REPEATED[keys.next_link_bound_mode])
    endpoint = {new: given[old] for old, new in _ENDPOINT.items() if old in given} | range_options(keys, merged)
    endpoint |= {"path": keys.endpoint, "pagination": {"strategy": keys.pagination_type or "none", **paging}}
    return endpoint


def _other_endpoint(connection: Entries, endpoints: Entries, name: str) -> dict[str, object]:
    """Return an entry of `endpoints`, which `for_each` may name. Its keys go over those of `connection`."""
    own = endpoints[name]
    known = [*_ENDPOINT, *_PAGINATION, *OLDER_KEYS, "endpoint", "pagination_type", "next_link_bound_mode"]
    for key in own.without(*known):
        hint = suggest_word(key, known)
        raise ProjectError(Code.UNKNOWN_KEY, f"'{key}' is not a key of an entry of 'endpoints'.", hint, own.where(key))
    return _endpoint(_merged(connection, own))


def check_api_keys(configure: Entries, problems: Diagnostics) -> None:
    for key in configure.without(*ApiKeys.__struct_fields__):
        message = f"'{key}' is not a key of an API's 'configure'."
        problems.error(Code.UNKNOWN_KEY, message, suggest_word(key, ApiKeys.__struct_fields__), configure.where(key))


def _auth(keys: ApiKeys, configure: Entries) -> str:
    """The kind of authentication, if it has its keys. The connector checks the same, in the words of a catalog."""
    auth = (keys.auth_type or "none").removesuffix("_client_credentials")
    for key, kind in _AUTH_OF.items():
        if kind == auth and getattr(keys, key) is None:
            message = f"'auth_type' is {keys.auth_type}, which needs '{key}'."
            raise ProjectError(Code.BAD_SETTING, message, f"Add '{key}'.", configure.where("auth_type"))
        if auth == "none" and getattr(keys, key) is not None:
            message = f"'{key}' is set, and 'auth_type' is not."
            raise ProjectError(Code.BAD_SETTING, message, f"Add 'auth_type: {kind}'.", configure.where(key))
    return auth
