"""Hive partitions: column values in folder names, such as `year=2025/city=S%C3%A3o%20Paulo`."""

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.datafiles.types import as_text
from headrace.connectors.inference.values import of_family, parse, spellings
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold
from headrace.sql.type_names import type_name, with_type_names

NULL = "__HIVE_DEFAULT_PARTITION__"

_INFERRED = {
    pa.int64(): r"0|-?[1-9]\d*",
    pa.date32(): r"\d{4}-\d\d-\d\d",
    pa.timestamp("us"): r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?",
}


def partitions_of(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    try:
        return {
            unquote(key, errors="strict"): None if value == NULL else unquote(value, errors="strict")
            for key, equals, value in pairs
            if key and equals
        }
    except UnicodeDecodeError as error:
        hint = "Rename the folder, or set `hive_partitioning: false`."
        raise RunError(Code.BAD_VALUE, f"A folder's name in {path} is not percent-encoded UTF-8.", hint) from error


def partition_columns(paths: Sequence[str], types: Mapping[str, pa.DataType]) -> dict[str, pa.Array]:
    """Return each partition column, with a value a path. Types not in `types`, by folded name, are inferred."""
    found = [partitions_of(path) for path in paths]
    names = {fold(name): name for values in reversed(found) for name in values}
    folded = [{fold(name): value for name, value in values.items()} for values in found]
    return {
        name: _typed(name, pa.array([values.get(key) for values in folded], pa.string()), types.get(key))
        for key, name in names.items()
    }


def _typed(name: str, texts: pa.Array, kind: pa.DataType | None) -> pa.Array:
    if kind is not None:
        try:
            return texts if kind == pa.string() else parse(texts, of_family(spellings().values(), kind)[0], kind)
        except pa.ArrowInvalid as error:
            message = f"A value of the partition column '{name}' is not {type_name(kind)}: {with_type_names(error)}"
            raise RunError(Code.BAD_VALUE, message, "Rename its folder, or give the column another type.") from error
    for candidate, pattern in _INFERRED.items():
        if pc.all(pc.match_substring_regex(texts, rf"\A(?:{pattern})\z")).as_py():
            try:
                return texts.cast(candidate)
            except pa.ArrowInvalid:
                break
    return texts


def folder_of(column: str, text: str | None) -> str:
    return f"{_escaped(column)}={NULL if text is None else _escaped(text)}/"


def split(rows: pa.Table, columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """The rows of each partition, in their order and without `columns`, after its folder such as `a=1/b=2/`."""
    if not columns:
        yield "", rows
        return
    levels = [_folders(column, rows.column(column).combine_chunks()) for column in columns]
    folders = pc.binary_join_element_wise(*levels, "").dictionary_encode()
    ordered = rows.drop_columns(list(columns)).take(pc.sort_indices(folders.indices))
    start = 0
    for folder, count in zip(folders.dictionary, pc.value_counts(folders.indices).field("counts"), strict=True):
        yield folder.as_py(), ordered.slice(start, count.as_py())
        start += count.as_py()


def _folders(column: str, values: pa.Array) -> pa.Array:
    encoded = values.dictionary_encode(null_encoding="encode")
    texts = as_text(encoded.dictionary).to_pylist()
    return pa.array([folder_of(column, text) for text in texts], pa.string()).take(encoded.indices)


def _escaped(text: str) -> str:
    """Percent-encode text, and the first character of what a reader would take for NULL or a hidden folder."""
    if text == NULL or text.upper() == "NULL" or text.startswith("."):
        return f"%{ord(text[0]):02X}{quote(text[1:], safe='')}"
    return quote(text, safe="")
