"""Rewrites the keys that a joint has only in Rivet into those of Headrace."""

from headrace.errors import Code, Diagnostics, ProjectError, suggest, tuning_notice, warning
from headrace.spec.documents import Entries
from headrace.spec.keys import entries_at

_TUNING = ("eager", "fusion_strategy", "materialization_strategy")


def in_own_keys(entries: Entries, problems: Diagnostics) -> Entries:
    """Return the keys of a joint, with its SQL in DuckDB's dialect and `merge_keys` in its write strategy."""
    problems += (tuning_notice(key, entries.where(key)) for key in _TUNING if entries.get(key))
    if "dialect" in entries:
        entries = _translated(entries, problems)
    if "merge_keys" in entries and "write_strategy" in entries:
        entries = _with_key_columns(entries)
    return entries


def _translated(entries: Entries, problems: Diagnostics) -> Entries:
    """This comes before variables get their values, which are spelled for DuckDB."""
    from headrace.sql.dialects import dialect_names, in_duckdb, is_dialect

    dialect, place, rest = str(entries["dialect"]).lower(), entries.where("dialect"), entries.without("dialect")
    if not is_dialect(dialect):
        raise ProjectError(
            Code.BAD_SETTING, f"There is no dialect '{dialect}'.", suggest(dialect, dialect_names()), place
        )
    if not isinstance(sql := entries.get("sql"), str):
        problems.append(warning(Code.NO_EFFECT, "'dialect' has no effect on a joint with no SQL.", "Remove it.", place))
    elif dialect != "duckdb":
        translation = in_duckdb(sql, dialect, entries.where("sql"))
        rest.put("sql", translation, entries.where("sql"), translation)
    return rest


def _with_key_columns(entries: Entries) -> Entries:
    declared, place = entries["write_strategy"], entries.where("write_strategy")
    strategy = declared.without() if isinstance(declared, Entries) else entries_at(place, mode=declared)
    if "key_columns" in strategy:
        message = "'merge_keys' and 'key_columns' are one setting."
        raise ProjectError(Code.DUPLICATE_NAME, message, "Keep one.", entries.where("merge_keys"))
    strategy.put("key_columns", entries["merge_keys"], entries.where("merge_keys"))
    rest = entries.without("merge_keys", "write_strategy")
    rest.put("write_strategy", strategy, place)
    return rest
