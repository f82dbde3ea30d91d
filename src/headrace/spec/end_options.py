"""`--option` and `--to-option`: the options of the catalogs of a copy."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, cast

from headrace.errors import NOWHERE, Code, ProjectError
from headrace.secrets import remember
from headrace.spec.documents import parse_yaml
from headrace.spec.ends import End
from headrace.spec.keys import entries_at
from headrace.spec.model import Catalog

OF_AN_ENDPOINT = (
    *("path", "method", "write_method", "batch_size", "params", "headers", "body", "response_path", "schema"),
    *("undeclared", "flatten", "max_flatten_depth", "pagination", "filter_params", "watermark_params"),
    *("watermark_to_param", "time_format", "range_params", "params_in", "for_each", "concurrency"),
)
"""The options that go to the endpoint of a URL, and not to its catalog."""

_SECRET = re.compile(r"(secret|password|token|credential|(access|account|api|sse)[-_.]key(_value)?)$", re.IGNORECASE)


def read_options(arguments: Iterable[str], flag: str) -> dict[str, object]:
    """Read arguments of the form KEY=VALUE.

    A value stays text, which connectors also take for a number or a boolean. One in brackets or braces is YAML, and so
    is that of `sheet`, where 2 and "2" differ.
    """
    options: dict[str, object] = {}
    for key, equals, text in (argument.partition("=") for argument in arguments):
        if not key or not equals:
            raise ProjectError(Code.USAGE, f"{flag} takes KEY=VALUE.", f"Write it as in {flag} 'delimiter=;'.")
        if key in options:
            raise _twice(key, flag)
        is_yaml = re.fullmatch(r"""\d+|".*"|'.*'""" if key == "sheet" else r"\[.*\]|\{.*\}", text, re.DOTALL)
        options[key] = parse_yaml(text, NOWHERE) if is_yaml and not _SECRET.search(key) else text
    return options


def nested(options: Mapping[str, object], kind: str, flag: str) -> dict[str, Any]:
    """Turn `types.price` into the entry `price` of `types`, and remember secrets. `kind` is the catalog's type."""
    found: dict[str, Any] = {}
    for key, value in options.items():
        if isinstance(value, str) and _SECRET.search(str(key)):
            remember(value)
        # Iceberg's properties have dots in their names.
        outer, dot, inner = (key, "", "") if kind == "iceberg" else str(key).partition(".")
        if not dot:
            found[outer] = value
        elif outer in options:
            raise _twice(outer, flag)
        else:
            found.setdefault(outer, {})[inner] = value
    return found


def catalog_of(name: str, end: End, options: Mapping[str, Any], flag: str) -> Catalog:
    """Return the catalog of an end, with `nested` options added to those that its path or URL gives."""
    entries = entries_at(NOWHERE, **end.options)
    if end.type == "iceberg" and not entries["path"] and options:
        del entries["path"]
    for key, value in options.items():
        if end.type == "rest_api" and key in OF_AN_ENDPOINT:
            ((table, endpoint),) = cast("dict[str, dict[str, Any]]", entries["endpoints"]).items()
            old = endpoint.get(key)
            if isinstance(old, Mapping) and isinstance(value, Mapping):
                value = {**old, **value}
            elif isinstance(old, str):
                raise _stated(key, flag)
            entries["endpoints"] = {table: endpoint | {key: value}}
        elif key in entries:
            raise _stated(key, flag)
        else:
            entries.put(key, value, NOWHERE)
    return Catalog(name, end.type, entries, NOWHERE)


def _twice(key: str, flag: str) -> ProjectError:
    return ProjectError(Code.USAGE, f"{flag} sets '{key}' twice.", "Keep one.")


def _stated(key: str, flag: str) -> ProjectError:
    return ProjectError(Code.USAGE, f"{flag} sets '{key}', which the path or URL gives already.", "Leave it out.")
