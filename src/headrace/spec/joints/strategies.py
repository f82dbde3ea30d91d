"""Reads the write strategy of a sink."""

from typing import Any

from headrace.errors import Code, Diagnostics, ProjectError
from headrace.options import parse_options
from headrace.spec.documents import Entries, listed
from headrace.spec.keys import check_known, entries_at, read_watermark
from headrace.spec.mirrors import MIRROR, MIRROR_KEYS, MirrorKeys, read_mirror
from headrace.spec.model import Mirror, Watermark
from headrace.sql.quoting import fold
from headrace.tables import Mode, Versions, Write


class StrategyKeys(MirrorKeys, frozen=True, kw_only=True):
    mode: str = "append"
    key_columns: str | list[str] | None = None
    partition_by: str | list[str] | None = None
    watermark_column: str | None = None
    watermark: Any = None
    effective_column: str | None = None
    replace_by_watermark: bool = False
    valid_from_column: str = Versions.valid_from
    valid_to_column: str = Versions.valid_to
    is_current_column: str = Versions.is_current
    per_batch: bool = False


_INCREMENTAL_APPEND = "incremental_append"
_VERSION_KEYS = ("valid_from_column", "valid_to_column", "is_current_column")
MODE_KEYS: dict[str, tuple[str | None, ...]] = {
    MIRROR: (None, "key_columns", "partition_by", *MIRROR_KEYS),
    Mode.APPEND: (None, "partition_by"),
    Mode.REPLACE: (None, "partition_by"),
    Mode.TRUNCATE_INSERT: (None, "partition_by"),
    Mode.MERGE: ("key_columns", "partition_by"),
    Mode.DELETE_INSERT: ("partition_by", "replace_by_watermark"),
    Mode.SCD2: ("key_columns", "partition_by", "effective_column", *_VERSION_KEYS),
    _INCREMENTAL_APPEND: ("watermark_column", "partition_by", "watermark"),
}
"""The key that each mode needs, and then those that it may have."""


def read_strategy(sink: Entries) -> tuple[StrategyKeys, Watermark | None, Mirror | None]:
    declared = sink.get("write_strategy")
    if not isinstance(declared, Entries):
        declared = entries_at(sink.where("write_strategy"), mode=declared if isinstance(declared, str) else None)
    if "on_schema_change" in declared:
        message, hint = "'on_schema_change' is not a key of a write strategy.", "Put it beside 'write_strategy'."
        raise ProjectError(Code.UNKNOWN_KEY, message, hint, declared.where("on_schema_change"))
    keys = parse_options(StrategyKeys, declared, "a write strategy", declared.where)
    check_known("write mode", keys.mode, MODE_KEYS)
    needed, *optional = MODE_KEYS[keys.mode]
    problems = Diagnostics()
    if needed and not declared.get(needed):
        hint = f"Write it as write_strategy: {{mode: {keys.mode}, {needed}: ...}}."
        problems.error(Code.BAD_SETTING, f"The mode {keys.mode} needs '{needed}'.", hint, declared.place)
    for key in declared.without("mode", "per_batch", *filter(None, (needed, *optional))):
        message = f"The mode {keys.mode} takes no '{key}'."
        # The modes that need the key come first.
        modes = sorted((mode for mode in MODE_KEYS if key in MODE_KEYS[mode]), key=lambda m: MODE_KEYS[m][0] != key)
        hint = f"Remove it, or use the mode {' or '.join(modes)}."
        if "mode" not in declared:
            message = f"The write strategy has '{key}' and no 'mode', and the default, append, takes no '{key}'."
            hint = f"Add mode: {' or '.join(modes)}."
        problems.error(Code.UNKNOWN_KEY, message, hint, declared.where(key))
    if len({fold(name) for key in _VERSION_KEYS if (name := getattr(keys, key))}) < len(_VERSION_KEYS):
        message = "The three version columns need three different names."
        problems.error(Code.BAD_SETTING, message, "Rename one.", declared.place)
    problems.raise_errors()
    mirror = read_mirror(keys, declared) if keys.mode == MIRROR else None
    return keys, read_watermark(declared, "watermark_column"), mirror


def write_of(strategy: StrategyKeys) -> Write:
    mode = Mode({_INCREMENTAL_APPEND: Mode.APPEND, MIRROR: Mode.REPLACE}.get(strategy.mode, strategy.mode))
    if mode == Mode.DELETE_INSERT:
        return Write(mode, listed(strategy.partition_by))
    versions = Versions(*(getattr(strategy, key) for key in _VERSION_KEYS)) if mode == Mode.SCD2 else None
    return Write(mode, listed(strategy.key_columns), listed(strategy.partition_by), versions)
