"""Hints for keys, modes and flags that are written in the words of another tool, or of the other file format."""

import re
from collections.abc import Iterable

from headrace.errors import suggest

_KEY = "key keys pk primary_key primary_keys unique_key unique_keys merge_key merge_keys key_column key_columns"
_KEY += " key_properties id_column upsert_key upsert_keys on_conflict conflict_columns"
_WATERMARK = "watermark watermarks watermark_column watermark_columns incremental incremental_key incremental_column"
_WATERMARK += " incremental_field incremental_by cursor_field cursor_column cursor replication_key update_key bookmark"
_MODE = "mode write_mode write_strategy write_disposition load_type load_mode strategy incremental_strategy sync_mode"
_MODE += " materialized materialization if_exists replication_method"

_SAME = (
    f"key_columns merge_keys keys key {_KEY}",
    f"watermark_columns watermark_column watermarks watermark watermark_params watermark_param_mapping {_WATERMARK}",
    f"write_strategy load_type mode {_MODE}",
    "filter filter_expression where filters condition predicate",
    "columns column select fields include_columns",
    "upstream depends_on input inputs from source ref",
    "catalog connection_name connection conn",
    "table table_name object stream resource",
    "quality tests data_tests checks assertions expectations",
    "destination target sink dest",
    "partition_by partition_columns partition partitions partition_cols",
    "response_path data_path data_selector records_path record_path json_path",
    "pagination pagination_type paginator paging",
    "delimiter sep separator delim",
    "types dtype dtypes column_types",
    "merge merge_upsert upsert update insert_or_update append_dedup incremental_dedup",
    "replace overwrite full full_refresh full_load full_table table create_or_replace write_truncate",
    "append insert insert_only write_append",
    "truncate_insert overwrite truncate",
    "delete_insert merge_overwrite insert_overwrite",
    "scd2 snapshot history scd scd_type_2 type2",
    "mirror cdc sync replicate log_based",
)
"""Words for one thing. Each place takes one of them, and ours come first."""

_ELSEWHERE = (
    (f"{_KEY} upsert", "write_strategy", "Write the key as write_strategy: {mode: merge, key_columns: [id]}."),
    ("upsert", "load_type", "Write load_type: merge_upsert, with 'merge_keys'."),
    ("upsert", "mode", "Give the mode merge, and its key."),
    (f"{_KEY} {_MODE} upsert", "filter_expression", "Give the destination a 'load_type', and any 'merge_keys'."),
    (f"{_KEY} {_MODE}", "destination", "Give the destination a 'load_type', and any 'merge_keys'."),
    (f"{_KEY} {_MODE}", "catalog", "That goes on the sink, as write_strategy: {mode: merge, key_columns: [id]}."),
    (_KEY, "response_path", "That goes on the sink, as write_strategy: {mode: merge, key_columns: [id]}."),
    (_KEY, "on_delete", "A mirror takes the key of its table. For another key, use copy with the mode mirror."),
    (_WATERMARK, "write_strategy", "To load only new rows, give the source watermark_columns: [updated_at]."),
    (_WATERMARK, "load_type", "To load only new rows, give the source watermark_columns: [updated_at]."),
    (_WATERMARK, "destination", "To load only new rows, give the source watermark_columns: [updated_at]."),
    (
        "incremental",
        "append",
        "A load is incremental if its source has 'watermark_columns' (--watermark in a copy). The mode says only how "
        "the new rows are written: append them, or merge them by a key.",
    ),
    ("partition_by", "write_strategy", "Put it inside 'write_strategy', beside 'mode'."),
)
"""Words for what is set in another place, a name that tells which place refused them, and the hint."""


def suggest_word(word: str, known: Iterable[str]) -> str:
    """Return the hint for a key, a mode or a flag that is not among `known`: our word for it, or else the nearest."""
    names = {_plain(name): name for name in known}
    wanted = _plain(word)
    same = (words for words in map(_plain_words, _SAME) if wanted in words)
    if ours := names.get(wanted) or next((names[other] for words in same for other in words if other in names), None):
        return f"Did you mean '{ours}'?"
    hints = (hint for words, place, hint in _ELSEWHERE if wanted in _plain_words(words) and _plain(place) in names)
    return next(hints, None) or suggest(word, names.values())


def _plain(word: str) -> str:
    return re.sub(r"[-_+ ]", "", word).lower()


def _plain_words(words: str) -> list[str]:
    return [_plain(word) for word in words.split()]
