"""Reads the keys of mirrors and of schema changes, which both file formats share."""

from typing import Literal

from headrace.errors import Code, Diagnostics
from headrace.options import Options
from headrace.spec.documents import Entries
from headrace.spec.keys import check_known, read_row_limit
from headrace.spec.model import Mirror

MIRROR = "mirror"
OnSchemaChange = Literal["evolve", "fail"]


class MirrorKeys(Options, frozen=True, kw_only=True):
    on_delete: Literal["remove", "mark"] | None = None
    max_deleted: int | float | str | None = None
    chunk_rows: int | None = None


MIRROR_KEYS = MirrorKeys.__struct_fields__


def read_mirror(keys: MirrorKeys, entries: Entries) -> Mirror:
    """The settings of a mirror. `entries` is the mapping that `keys` were read from."""
    problems, limit = Diagnostics(), None
    with problems.collect():
        limit = read_row_limit(entries, "max_deleted")
    if keys.chunk_rows is not None and keys.chunk_rows < 1:
        hint = f"Give the rows that one step of a first load commits. The default is {Mirror.chunk_rows}."
        problems.error(Code.BAD_SETTING, "'chunk_rows' must be 1 or more.", hint, entries.where("chunk_rows"))
    problems.raise_errors()
    return Mirror(keys.on_delete == "mark", limit, keys.chunk_rows or Mirror.chunk_rows)


def reads_log(source: Entries) -> bool:
    """Whether a source's `changes`, which says how a mirror finds what has changed in it, names the log."""
    if isinstance(changes := source.get("changes"), str):
        check_known("way to find changes", changes, ("compare", "log"), source.where("changes"))
    return changes == "log"
