"""The two ends of a copy: what a path or a URL stands for."""

import os
import re
from dataclasses import field, replace
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from headrace.classes import dataclass
from headrace.errors import Code, ProjectError
from headrace.secrets import remember
from headrace.spec.urls import database_options

PIPE = "-"
STANDARD_INPUT, STANDARD_OUTPUT, FRAME = "standard input", "standard output", "data frame"
"""The types of the ends that are no storage."""
STDIN_TABLE = "stdin"

_EMBEDDED = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}
_CREDENTIALS = re.compile(r"^([\w+]{2,}:/)?[^/:]+:[^/\\].*@|(^|[\s?&;])\w*(password|secret)\w*=", re.IGNORECASE)
_DATA_FILE = re.compile(r"\.(csv|tsv|parquet|parq|pq|jsonl?|ndjson|avro|xls[xmb]?|ods)(\.(gz|gzip|zstd?))?$", re.I)
_LOGS = ("*/_delta_log", "*/*/_delta_log")
"""Those of the Delta tables in a folder, without and with a schema."""
_SECRET_PARAMETER = re.compile("key|token|secret|password|signature|auth", re.IGNORECASE)


@dataclass(frozen=True)
class End:
    """The type and the options of a catalog, and a table in it."""

    type: str
    options: dict[str, object] = field(default_factory=dict)
    table: str | None = None


def storage_name(end: End, root: Path) -> str:
    """Tells two databases or folders apart, and stays the same on another host or in another checkout."""
    if url := end.options.get("url"):
        database = re.fullmatch(r"\w+://(?:[^/?]*@)?[^/?@]*/([^?@]+)(?:\?[^@]*)?", str(url), re.DOTALL)
        return database[1] if database else end.type
    path = Path(os.path.normpath(root / str(end.options.get("path", ""))))
    return end.type if path == Path(os.path.normpath(root)) else path.name


def whole_end(text: str, root: Path) -> End:
    """Return the database, lakehouse or folder that a path or a URL names, and refuse a single table."""
    if text == PIPE:
        hint = "Use 'headrace copy' with one table."
        raise ProjectError(Code.USAGE, "Standard input and output are one table, and no folder of tables.", hint)
    if names_one_table(text, root):
        hint = "Give the folder that holds it. For one table, use 'headrace copy'."
        raise ProjectError(Code.USAGE, f"'{text}' is one table, and no database or folder of tables.", hint)
    end = replace(end_at(text, None if text.startswith(("http://", "https://")) else ".", root), table=None)
    folder = root / os.path.expanduser(text)  # noqa: PTH111
    if end.type != "filesystem" or "://" in text or not any(any(folder.glob(log)) for log in _LOGS):
        return end
    if any(_DATA_FILE.search(path.name) for path in folder.glob("[!._]*") if path.is_file()):
        hint = f"Write delta://{text} for the Delta tables, or file://{text} for the files."
        raise ProjectError(Code.USAGE, f"'{text}' holds both Delta tables and data files.", hint)
    return replace(end, type="delta")


def names_one_table(text: str, root: Path) -> bool:
    """Whether a path or a URL names a data file, a glob of files or a Delta table."""
    end = end_at(text, None, root)
    if end.type not in ("filesystem", "delta"):
        return False
    place = os.path.join(os.path.expanduser(str(end.options["path"])), str(end.table))  # noqa: PTH111, PTH118
    if not place.startswith("s3:"):
        if os.path.isdir(root / place):  # noqa: PTH112
            return os.path.isdir(root / place / "_delta_log")  # noqa: PTH112
        if os.path.isfile(root / place):  # noqa: PTH113
            return True
    elif place == "s3://./" + str(end.table):  # A bucket.
        return False
    return bool(_DATA_FILE.search(place) or re.search(r"[*?]", str(end.table)))


def end_at(text: str, table: str | None, root: Path) -> End:
    """Return what a path or a URL names. Without `table`, a path is that of a table, and no longer of its folder."""
    if database := database_options(text):
        return End(database[0], dict(database[1]), table)
    scheme, _, rest = text.partition("://") if "://" in text else ("", "", text)
    if scheme in ("http", "https"):
        return _api(text, table)
    if scheme == "iceberg":
        return End("iceberg", {"path": rest}, table)
    if scheme not in ("", "file", "s3", "delta", "delta+s3"):
        schemes = "postgresql, mysql, sqlite, duckdb, s3, delta, delta+s3, iceberg, http or https"
        hint = f"Give a path, or a URL of {schemes}."
        raise ProjectError(Code.USAGE, f"'{scheme}://' is no storage that Headrace knows.", hint)
    if _CREDENTIALS.search(rest):
        hint = "Write a database as postgresql://USER@HOST/DATABASE. S3 takes its keys from the AWS variables."
        raise ProjectError(Code.USAGE, "FROM or TO has a password or a key, and is no URL that takes one.", hint)
    path, prefix = PurePosixPath(rest), "s3://" if scheme.endswith("s3") else ""
    if not prefix and path.suffix.lower() in _EMBEDDED:
        return End(_embedded_type(root / path), {"path": rest}, table)
    has_log = os.path.isdir(root / path / (table or "") / "_delta_log")  # noqa: PTH112
    is_delta = "delta" in scheme or path.suffix == ".delta" or has_log
    if table is None:
        cut = next((i for i, part in enumerate(path.parts) if re.search(r"[*?]", part)), len(path.parts) - 1)
        path, table = PurePosixPath(*path.parts[:cut]), "/".join(path.parts[cut:])
    return End("delta" if is_delta else "filesystem", {"path": prefix + str(path)}, table or ".")


def _embedded_type(path: Path) -> str:
    """DuckDB or SQLite. `.db` serves both, so a file that is there says itself what it is."""
    try:
        with path.expanduser().open("rb") as file:
            return "duckdb" if file.read(12)[8:] == b"DUCK" else _EMBEDDED[path.suffix.lower()]
    except OSError:
        return _EMBEDDED[path.suffix.lower()]


def _api(url: str, rows_at: str | None) -> End:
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
    return End("rest_api", options, name)


def stem_of(end: End) -> str:
    """Return the name of a table, with no folder, schema or extension."""
    table = end.table or ""
    if end.type in ("filesystem", "delta"):
        plain = [part for part in table.split("/") if not re.search(r"[*?]", part)]
        table = (plain[-1] if plain else PurePosixPath(str(end.options.get("path", ""))).name).partition(".")[0]
    return table.rpartition(".")[2].strip('"_') or "rows"
