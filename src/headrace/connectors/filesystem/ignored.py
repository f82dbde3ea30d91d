"""The options of a filesystem catalog that have no effect on some table, each with the reason."""

from headrace.connectors.filesystem.formats import CSV, EXCEL, FORMATS, JSON, JSON_LINES, Format
from headrace.connectors.filesystem.listing import FileTarget
from headrace.connectors.filesystem.options import ReaderOptions

_INFERRING = (CSV, EXCEL, JSON, JSON_LINES)
_TAKEN_BY = {
    **dict.fromkeys(("delimiter", "separator", "quote", "escape"), (CSV,)),
    **dict.fromkeys(("header", "skip", "keep_empty_rows"), (CSV, EXCEL)),
    **dict.fromkeys(("infer_types", "decimal", "date_format", "null_values"), _INFERRING),
    "encoding": (CSV, JSON, JSON_LINES),
    "sheet": (EXCEL,),
}
_OF_S3 = ("endpoint_url", "region", "access_key_id", "secret_access_key", "session_token")


def ignored_in_reading(found: Format, stated: str | None, target: FileTarget, *, is_written: bool) -> dict[str, str]:
    """Return the options that a source ignores. `stated` is its `format`; `is_written` says that a sink wrote it."""
    ignored = _ignored(found, target)
    if is_written:
        ignored |= dict.fromkeys(_TAKEN_BY.keys() - {"infer_types"}, "a sink wrote the table, and recorded its layout")
    if stated and FORMATS[stated].inspect is not found.inspect:
        ignored["format"] = f"the table's files are {found.name}"
    return ignored


def ignored_in_writing(written: Format, target: FileTarget) -> dict[str, str]:
    of_reading = set(ReaderOptions.__struct_fields__) - {"format", "delimiter", "separator"}
    return _ignored(written, target) | dict.fromkeys(of_reading, "it applies only to reading")


def _ignored(known: Format, target: FileTarget) -> dict[str, str]:
    ignored = {key: f"{known.name} files do not take it" for key, formats in _TAKEN_BY.items() if known not in formats}
    return ignored | dict.fromkeys(() if target.s3 else _OF_S3, "the path is not on S3")
