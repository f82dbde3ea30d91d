"""The `copy` command's arguments as a pipeline of one source and one sink."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qsl, unquote, urlsplit

from headrace.errors import NOWHERE, Code, Diagnostics, ProjectError
from headrace.secrets import remember
from headrace.spec.documents import Entries, Items
from headrace.spec.joints.declarations import build_joint
from headrace.spec.model import Catalog, Pipeline, SourceJoint
from headrace.spec.urls import database_options
from headrace.sql.quoting import fold

_EMBEDDED = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}
_CREDENTIALS = re.compile(r"^([\w+]{2,}:/)?[^/:]+:[^/\\].*@|(^|[\s?&;])\w*(password|secret)\w*=", re.IGNORECASE)
_SECRET_PARAMETER = re.compile("key|token|secret|password|signature|auth", re.IGNORECASE)


@dataclass(frozen=True)
class Copy:
    source: str
    target: str
    table: str | None = None
    columns: Sequence[str] = ()
    filter: str | None = None
    limit: int | None = None
    watermarks: Sequence[str] = ()
    to_table: str | None = None
    mode: str | None = None
    keys: Sequence[str] = ()


@dataclass(frozen=True)
class _End:
    type: str
    options: dict[str, object] = field(default_factory=dict)
    table: str | None = None


def copy_pipeline(copy: Copy, root: Path) -> Pipeline:
    source, target = _end(copy.source, copy.table, root), _end(copy.target, copy.to_table, root)
    if source.table is None:
        raise ProjectError(Code.USAGE, "FROM is a database, so a table must be named.", "Add --table NAME.")
    stem = _stem(source)
    table = target.table or stem
    names = [stem, _stem(_End(target.type, table=table))]
    names[0] += "_source" * (fold(names[0]) == fold(names[1]))
    mode = copy.mode or ("merge" if copy.keys else "append")
    if (mode in ("merge", "scd2", "delete_insert")) != bool(copy.keys):
        problem = "takes no --key" if copy.keys else "needs --key"
        raise ProjectError(Code.USAGE, f"The mode {mode} {problem}.", "merge, scd2 and delete_insert go by a key.")
    if mode == "incremental_append" and not copy.watermarks:
        raise ProjectError(Code.USAGE, f"The mode {mode} needs --watermark.", "Name its column.")
    key = {"partition_by" if mode == "delete_insert" else "key_columns": list(copy.keys) or None}
    reading = _entries(
        catalog="from",
        table=source.table,
        columns=_columns(copy.columns),
        filter=copy.filter,
        limit=copy.limit,
        watermark_columns=list(copy.watermarks) or None,
    )
    strategy = _entries(mode=mode.removeprefix("incremental_"), **key)
    writing = _entries(catalog="to", table=table, upstream=[names[0]], write_strategy=strategy)
    problems, joints = Diagnostics(), {}
    for name, entries, kind in zip(names, (reading, writing), ("source", "sink"), strict=True):
        with problems.collect():
            joints[name] = build_joint(entries, name, kind)
    problems.raise_errors()
    if isinstance(reader := joints[names[0]], SourceJoint):
        joints[names[0]] = replace(reader, storage_name=_storage_name(source, root))
    catalogs = {name: Catalog(name, end.type, end.options, NOWHERE) for name, end in (("from", source), ("to", target))}
    return Pipeline(root, catalogs, joints, invocation=None)


def _storage_name(end: _End, root: Path) -> str:
    """Tells two databases or folders apart, and stays the same on another host or in another checkout."""
    if url := end.options.get("url"):
        database = re.fullmatch(r"\w+://(?:[^/?]*@)?[^/?@]*/([^?@]+)(?:\?[^@]*)?", str(url), re.DOTALL)
        return database[1] if database else end.type
    path = Path(os.path.normpath(root / str(end.options.get("path", ""))))
    return end.type if path == Path(os.path.normpath(root)) else path.name


def _end(text: str, table: str | None, root: Path) -> _End:
    if database := database_options(text):
        return _End(database[0], dict(database[1]), table)
    scheme, _, rest = text.partition("://") if "://" in text else ("", "", text)
    if scheme in ("http", "https"):
        return _api(text, table)
    if scheme == "iceberg":
        return _End("iceberg", {"path": rest}, table)
    if scheme not in ("", "file", "s3", "delta", "delta+s3"):
        hint = (
            "Give a path, or a URL of postgresql, mysql, sqlite, duckdb, s3, delta, delta+s3, iceberg, http or https."
        )
        raise ProjectError(Code.USAGE, f"'{scheme}://' is no storage that Headrace knows.", hint)
    if _CREDENTIALS.search(rest):
        hint = "Write a database as postgresql://USER@HOST/DATABASE. S3 takes its keys from the AWS variables."
        raise ProjectError(Code.USAGE, "FROM or TO has a password or a key, and is no URL that takes one.", hint)
    path, prefix = PurePosixPath(rest), "s3://" * scheme.endswith("s3")
    if not prefix and path.suffix.lower() in _EMBEDDED:
        return _End(_embedded_type(root / path), {"path": rest}, table)
    is_delta = "delta" in scheme or path.suffix == ".delta" or (root / path / (table or "") / "_delta_log").is_dir()
    if table is None:
        cut = next((i for i, part in enumerate(path.parts) if re.search(r"[*?]", part)), len(path.parts) - 1)
        path, table = PurePosixPath(*path.parts[:cut]), "/".join(path.parts[cut:])
    return _End("delta" if is_delta else "filesystem", {"path": prefix + str(path)}, table or ".")


def _embedded_type(path: Path) -> str:
    """`.db` serves both, so a file that is there says itself what it is."""
    try:
        with path.expanduser().open("rb") as file:
            return "duckdb" if file.read(12)[8:] == b"DUCK" else _EMBEDDED[path.suffix.lower()]
    except OSError:
        return _EMBEDDED[path.suffix.lower()]


def _api(url: str, rows_at: str | None) -> _End:
    """One request, or as many as its Link headers lead to."""
    parts = urlsplit(url)
    parameters = dict(parse_qsl(parts.query, keep_blank_values=True))
    for secret in (parts.password, *(value for key, value in parameters.items() if _SECRET_PARAMETER.search(key))):
        remember(secret and unquote(secret))
    endpoint = {"path": parts.path or "/", "params": parameters, "pagination": {"strategy": "link_header"}}
    name = PurePosixPath(parts.path).stem or "api"
    options: dict[str, object] = {
        "base_url": f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}",
        "endpoints": {name: endpoint | ({"response_path": rows_at} if rows_at else {})},
    }
    if parts.username:
        options |= {"auth": "basic", "username": unquote(parts.username), "password": unquote(parts.password or "")}
    return _End("rest_api", options, name)


def _stem(end: _End) -> str:
    table = end.table or ""
    if end.type in ("filesystem", "delta"):
        plain = [part for part in table.split("/") if not re.search(r"[*?]", part)]
        table = (plain[-1] if plain else PurePosixPath(str(end.options.get("path", ""))).name).partition(".")[0]
    return table.rpartition(".")[2].strip('"_') or "rows"


def _columns(columns: Sequence[str]) -> Items | None:
    """Each is a name, `name: expression`, or `expression AS name`."""
    items = Items()
    for column in columns:
        named = re.fullmatch(r"(\w+):(?!:)\s*(.+)", column, re.DOTALL)
        items.append(Entries(NOWHERE) if named else column)
        if named:
            items[-1].put(named[1], named[2], NOWHERE, named[2])
        items.places.append(NOWHERE)
        items.spellings.append(None if named else column)
    return items or None


def _entries(**keys: object) -> Entries:
    entries = Entries(NOWHERE)
    entries |= {key: value for key, value in keys.items() if value is not None}
    return entries
