"""The two settings by which a sink shapes its table as DataCoolie does: `column_names` and `audit_columns`."""

import re
from typing import Literal

from headrace.errors import ProjectError
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries

ColumnNames = Literal["lower", "snake", "keep"]

CREATED_AT = "__created_at"
AUDIT_COLUMNS = (CREATED_AT, "__updated_at", "__updated_by", "__dataflow_run_id")

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class ShapingKeys(Options, frozen=True, kw_only=True):
    audit_columns: bool = False
    column_names: ColumnNames = "keep"


def read_shaping(defaults: Entries, own: Entries) -> ShapingKeys:
    """Return the settings of a destination, over those at the top of its file."""
    keys = ShapingKeys.__struct_fields__
    given = {key: entries[key] for entries in (defaults, own) for key in keys if entries.get(key) is not None}
    try:
        return parse_options(ShapingKeys, given, "a destination")
    except ProjectError:
        return ShapingKeys()  # The mistake is reported where it was written, and nothing runs.


def cleaned(name: str, mode: ColumnNames) -> str:
    """Return a name in lower-case ASCII words: `HTTPStatus (2)` is `httpstatus_2`, or in snake case `http_status_2`.

    One that starts with `_`, or has no such word, stays as it is.
    """
    if mode == "keep" or name.startswith("_"):
        return name
    parted = _WORD_START.sub(" ", name) if mode == "snake" else name
    joined = "_".join(re.findall("[a-z0-9]+", parted.lower()))
    return f"_{joined}" if joined[:1].isdigit() else joined or name
