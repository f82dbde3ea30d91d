"""The keys that make a source incremental, which both file formats share."""

from typing import Literal

from headrace.contract import Options, parse_options
from headrace.errors import Code, Place, ProjectError
from headrace.spec.documents import Entries, as_mapping, listed
from headrace.spec.model import Watermark
from headrace.sql.quoting import fold
from headrace.state.marks import Span
from headrace.state.transitions import Overlap


class WatermarkKeys(Options, frozen=True, kw_only=True):
    lookback: str | None = None
    boundary: Literal["inclusive", "strict"] = "inclusive"


def read_watermark(entries: Entries, columns_key: str, lookback: Span | None = None) -> Watermark | None:
    """The watermark on the columns under `columns_key`. A look-back under the key `watermark` goes over `lookback`."""
    declared, place = entries.get(columns_key), entries.where(columns_key)
    settings = as_mapping(entries.get("watermark"), "'watermark'", entries.where("watermark"))
    settings.keep_spelling("lookback")
    keys = parse_options(WatermarkKeys, settings, "a watermark", settings.where)
    if not declared:
        if settings or lookback:
            message = f"A look-back or a boundary needs '{columns_key}'."
            raise ProjectError(Code.BAD_WATERMARK, message, "Name the column, or remove the setting.", settings.place)
        return None
    columns = listed(declared) if isinstance(declared, str | list) else ()
    if not columns or not all(isinstance(c, str) and c for c in columns) or len(set(map(fold, columns))) < len(columns):
        message = f"'{columns_key}' must name columns, each once."
        raise ProjectError(Code.BAD_WATERMARK, message, f"Write it as {columns_key}: [updated_at].", place)
    if keys.lookback is not None:
        lookback = read_span(keys.lookback, settings.where("lookback"))
    return Watermark(columns, Overlap(lookback, keys.boundary == "strict"), place)


def read_span(text: str, place: Place) -> Span:
    try:
        return Span.parse(text)
    except ValueError:
        hint = "Write a time such as '3 days', '90 minutes' or '1 month'; or a number, for a column of numbers."
        raise ProjectError(Code.BAD_WATERMARK, f"'{text}' is not a length of time or a number.", hint, place) from None
