"""Reads files for a function's engine. Polars does that, as such a function expects the types that Polars finds."""

from collections.abc import Mapping, Sequence
from glob import glob
from pathlib import Path
from typing import Any

from headrace.errors import Code, RunError

SUFFIXES = {"parquet": ".parquet", "csv": ".csv", "json": ".json", "jsonl": ".jsonl", "avro": ".avro", "excel": ".xlsx"}

_SPELLINGS = {"header": "has_header", "sep": "separator", "quote": "quote_char", "inferSchema": "infer_schema"}
_FLAGS = ("has_header", "infer_schema", "multiLine")


def located(path: str | Path, root: Path) -> str:
    """Return a relative path from the project's folder; or from the working directory, if only that has it."""
    path = str(path).replace("s3a://", "s3://", 1)
    if "://" in path:
        return path
    is_elsewhere = not _matches(path, root) and _matches(path, Path.cwd())
    return str((Path.cwd() if is_elsewhere else root) / path)


def read_files(form: str, paths: Sequence[str], options: Mapping[str, Any]) -> Any:
    """Return a lazy frame of files, folders and patterns. `options` are those of Polars' reader."""
    try:
        import polars as pl
    except ModuleNotFoundError as error:
        message = f"A function reads {form} files with its engine, which needs the Python package 'polars'."
        raise RunError(Code.MISSING_EXTRA, message, "Run pip install polars.") from error
    given = {_SPELLINGS.get(key, key): value for key, value in options.items()}
    given |= {key: str(given[key]).lower() == "true" for key in _FLAGS if key in given}
    files = [file for path in paths for file in _files(path, SUFFIXES[form])]
    if not given.pop("multiLine", True) or form == "jsonl":
        return pl.scan_ndjson(files, **given)
    if form == "parquet":
        return pl.scan_parquet(files, **given)
    if form == "csv":
        return pl.scan_csv(files, **given)
    read: Any = {"json": pl.read_json, "avro": pl.read_avro, "excel": pl.read_excel}[form]
    return pl.concat([read(file, **given) for file in files], how="diagonal_relaxed").lazy()


def _files(path: str, suffix: str) -> list[str]:
    if "://" in path:
        return [path if path.endswith(suffix) or "*" in path else f"{path.rstrip('/')}/**/*{suffix}"]
    if Path(path).is_dir():
        inside = (file.relative_to(path) for file in Path(path).rglob(f"*{suffix}"))
        found = [str(path / file) for file in inside if not any(part.startswith((".", "_")) for part in file.parts)]
    else:
        found = _matches(path, Path.cwd())
    if not found:
        raise FileNotFoundError(f"there is no {suffix} file at {path}")
    return sorted(found)


def _matches(path: str, folder: Path) -> list[str]:
    return [path] if (folder / path).exists() else glob(path, root_dir=folder, recursive=True)  # noqa: PTH207
