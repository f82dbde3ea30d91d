"""The `copy` command's arguments as a pipeline: a source and a sink for each table."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import cast
from urllib.parse import parse_qs, unquote, urlsplit

from headrace.errors import NOWHERE, Code, Diagnostics, ProjectError, warning
from headrace.secrets import remember
from headrace.spec.documents import Entries, Items
from headrace.spec.joints.declarations import MODE_KEYS, build_joint
from headrace.spec.keys import check_known, entries_at, unread_variables
from headrace.spec.mirrors import MIRROR, MIRROR_KEYS
from headrace.spec.model import Catalog, Joint, Pipeline, SourceJoint
from headrace.spec.urls import database_options
from headrace.sql.quoting import fold
from headrace.sql.selection import read_filter

_EMBEDDED = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}
_CREDENTIALS = re.compile(r"^([\w+]{2,}:/)?[^/:]+:[^/\\].*@|(^|[\s?&;])\w*(password|secret)\w*=", re.IGNORECASE)
_ONE_TABLE = re.compile(r"\.(parquet|parq|pq|csv|tsv|jsonl?|ndjson|avro|xlsx?|gz|zst|delta)$", re.IGNORECASE)
_SECRET_PARAMETER = re.compile("key|token|secret|password|signature|auth", re.IGNORECASE)


@dataclass(frozen=True)
class Copy:
    """The arguments of a copy."""

    source: str
    target: str
    tables: Sequence[str] = ()
    columns: Sequence[str] = ()
    filters: Sequence[str] = ()
    limit: int | None = None
    watermarks: Sequence[str] = ()
    to_table: str | None = None
    mode: str | None = None
    keys: Sequence[str] = ()
    on_delete: str | None = None
    max_deleted: int | str | None = None
    chunk_rows: int | None = None
    on_schema_change: str | None = None


@dataclass(frozen=True)
class _End:
    type: str
    options: dict[str, object] = field(default_factory=dict)
    table: str | None = None


def copy_pipeline(copy: Copy, root: Path) -> Pipeline:
    catalogs: dict[str, Catalog] = {}
    joints: dict[str, Joint] = {}
    problems = Diagnostics()
    if copy.mode == MIRROR and copy.watermarks:
        message = "--watermark has no effect: a mirror finds its changes without one."
        problems.append(warning(Code.NO_EFFECT, message, "Leave it out."))
        copy = replace(copy, watermarks=())
    for number, ends in enumerate(_pairs(copy, root)):
        names = [f"from{number or ''}", f"to{number or ''}"]
        catalogs |= {name: Catalog(name, end.type, end.options, NOWHERE) for name, end in zip(names, ends, strict=True)}
        for joint in _joints(copy, ends, names, root):
            if fold(joint.name) in map(fold, joints):
                message = f"Two of the tables would be copied under the name '{joint.name}'."
                raise ProjectError(Code.DUPLICATE_NAME, message, "Copy one of them alone, with --to-table.")
            joints[joint.name] = joint
            problems += unread_variables(joint.settings)
    return Pipeline(root, catalogs, joints, diagnostics=tuple(dict.fromkeys(problems)), invocation=None)


def _pairs(copy: Copy, root: Path) -> list[tuple[_End, _End]]:
    """The source and the target of each table. With several tables, TO is the database or folder that holds them."""
    sources = [_end(copy.source, table, root) for table in dict.fromkeys(copy.tables) or [None]]
    if sources[0].table is None:
        raise ProjectError(Code.USAGE, "FROM is a database, so a table must be named.", "Add --table NAME.")
    whole = _end(copy.target, copy.to_table, root)
    if len(sources) == 1:
        return [(sources[0], whole)]
    if copy.to_table is not None or _ONE_TABLE.search(whole.table or ""):
        hint = "Give TO as a database or a folder, with no --to-table; or copy one table at a time."
        raise ProjectError(Code.USAGE, "Several tables cannot be copied into one.", hint)
    return [(source, _end(copy.target, _stem(source), root)) for source in sources]


def _joints(copy: Copy, ends: tuple[_End, _End], catalogs: Sequence[str], root: Path) -> list[Joint]:
    source, target = ends
    stem = _stem(source)
    table = target.table or stem
    names = [stem, _stem(_End(target.type, table=table))]
    if fold(names[0]) == fold(names[1]):
        names[0] += "_source"
    reading = entries_at(
        NOWHERE,
        catalog=catalogs[0],
        table=source.table,
        columns=_columns(copy.columns),
        filter=_all_of(copy.filters),
        limit=copy.limit,
        watermark_columns=list(copy.watermarks) or None,
    )
    writing = entries_at(
        NOWHERE,
        catalog=catalogs[1],
        table=table,
        upstream=[names[0]],
        write_strategy=_strategy(copy),
        on_schema_change=copy.on_schema_change,
    )
    problems, joints = Diagnostics(), []
    for name, entries, kind in zip(names, (reading, writing), ("source", "sink"), strict=True):
        with problems.collect():
            joints.append(build_joint(entries, name, kind))
    problems.raise_errors()
    return [replace(cast("SourceJoint", joints[0]), storage_name=_storage_name(source, root)), joints[1]]


def _strategy(copy: Copy) -> Entries:
    mode = copy.mode or ("merge" if copy.keys else "append")
    check_known("write mode", mode, MODE_KEYS)
    if mode != MIRROR and (mode in ("merge", "scd2", "delete_insert")) != bool(copy.keys):
        problem = "takes no --key" if copy.keys else "needs --key"
        hint = "merge, scd2 and delete_insert go by a key, and mirror may."
        raise ProjectError(Code.USAGE, f"The mode {mode} {problem}.", hint)
    if mode == "incremental_append" and not copy.watermarks:
        raise ProjectError(Code.USAGE, f"The mode {mode} needs --watermark.", "Name its column.")
    settings = {name: getattr(copy, name) for name in MIRROR_KEYS if getattr(copy, name) is not None}
    if settings and mode != MIRROR:
        message = f"The mode {mode} takes no --{next(iter(settings)).replace('_', '-')}."
        raise ProjectError(Code.USAGE, message, "Leave it out, or give --mode mirror.")
    key = {"partition_by" if mode == "delete_insert" else "key_columns": list(copy.keys) or None}
    return entries_at(NOWHERE, mode=mode.removeprefix("incremental_"), **key, **settings)


def _all_of(filters: Sequence[str]) -> str | None:
    """The filters joined by AND. Each is checked alone, so that no two make an expression only together."""
    if len(filters) < 2:
        return next(iter(filters), None)
    for condition in filters:
        read_filter(condition, NOWHERE)
    return " AND ".join(f"({condition}\n)" if "--" in condition else f"({condition})" for condition in filters)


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
        schemes = "postgresql, mysql, sqlite, duckdb, s3, delta, delta+s3, iceberg, http or https"
        hint = f"Give a path, or a URL of {schemes}."
        raise ProjectError(Code.USAGE, f"'{scheme}://' is no storage that Headrace knows.", hint)
    if _CREDENTIALS.search(rest):
        hint = "Write a database as postgresql://USER@HOST/DATABASE. S3 takes its keys from the AWS variables."
        raise ProjectError(Code.USAGE, "FROM or TO has a password or a key, and is no URL that takes one.", hint)
    path, prefix = PurePosixPath(rest), "s3://" if scheme.endswith("s3") else ""
    if not prefix and path.suffix.lower() in _EMBEDDED:
        return _End(_embedded_type(root / path), {"path": rest}, table)
    has_log = os.path.isdir(root / path / (table or "") / "_delta_log")  # noqa: PTH112
    is_delta = "delta" in scheme or path.suffix == ".delta" or has_log
    if table is None:
        cut = next((i for i, part in enumerate(path.parts) if re.search(r"[*?]", part)), len(path.parts) - 1)
        path, table = PurePosixPath(*path.parts[:cut]), "/".join(path.parts[cut:])
    return _End("delta" if is_delta else "filesystem", {"path": prefix + str(path)}, table or ".")


def _embedded_type(path: Path) -> str:
    """DuckDB or SQLite. `.db` serves both, so a file that is there says itself what it is."""
    try:
        with path.expanduser().open("rb") as file:
            return "duckdb" if file.read(12)[8:] == b"DUCK" else _EMBEDDED[path.suffix.lower()]
    except OSError:
        return _EMBEDDED[path.suffix.lower()]


def _api(url: str, rows_at: str | None) -> _End:
    """One request, or as many as its Link headers lead to."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ProjectError(Code.USAGE, "FROM or TO is not a valid URL.", "Write https://HOST/PATH.") from None
    given = parse_qs(parts.query, keep_blank_values=True)
    for secret in (parts.password, *(value for key in given if _SECRET_PARAMETER.search(key) for value in given[key])):
        remember(secret and unquote(secret))
    parameters = {key: values if len(values) > 1 else values[0] for key, values in given.items()}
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
