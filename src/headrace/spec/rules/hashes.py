"""A hash column, which is computed from the text `DCH1;` and, for each column, its type, length and value.

'é', 12, NULL  are hashed as  DCH1;S2:é;I2:12;SN;
"""

from typing import Literal

from headrace.errors import Code, ProjectError
from headrace.options import Options
from headrace.spec.documents import Entries
from headrace.spec.model import ColumnRule, Columns
from headrace.spec.rules.columns import TEXT, find_columns, integer_range, is_text, read_keys, wrong_type
from headrace.sql.quoting import fold, quote_name


class HashKeys(Options, frozen=True, kw_only=True):
    target_column: str
    columns: str | list[str]
    algorithm: Literal["sha256", "xxhash64"] = "sha256"
    serialization: Literal["dc_hash_v1"] = "dc_hash_v1"


def read_hash(entries: Entries, skips_missing: bool) -> ColumnRule:
    entries.keep_spelling("target_column")
    keys, wanted = read_keys(HashKeys, entries, "a hash column")
    if not (target := keys.target_column).strip():
        raise ProjectError(Code.BAD_SETTING, "'target_column' is empty.", "Name the new column.")

    def compute(columns: Columns) -> dict[str, str]:
        if len(found := find_columns(wanted, columns, skips_missing)) < len(wanted):
            return {}
        if fold(target) in map(fold, columns):
            message = f"The rows have a column '{target}' already, which a hash does not replace."
            raise ProjectError(Code.DUPLICATE_COLUMN, message, "Choose another 'target_column'.")
        parts = ", ".join(_part(name, columns[name] or TEXT) for name in found)
        return {target: f"{keys.algorithm}(concat('DCH1;', {parts}))"}

    return ColumnRule(entries.place, wanted, compute, target=target)


def _part(column: str, kind: str) -> str:
    tag = "S" if is_text(kind) else {"BOOLEAN": "B", "DATE": "D"}.get(kind)
    if not tag and integer_range(kind) is None:
        raise wrong_type("A hash", "text, an integer, a boolean or a date", column, kind)
    tag, text = tag or "I", f"CAST({quote_name(column)} AS {TEXT})"
    return f"coalesce('{tag}' || CAST(strlen({text}) AS {TEXT}) || ':' || {text} || ';', '{tag}N;')"
