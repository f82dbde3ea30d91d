"""A filter as DuckDB SQL."""

import json

import pyarrow as pa

from headrace.filters.tree import Compare, CompareByKey, CompareColumns, Filter, In, IsNull, Leaf, Like
from headrace.sql.logic import spell
from headrace.sql.quoting import quote_name, quote_text


def to_sql(tree: Filter) -> str:
    return spell(tree, leaf_sql)


def leaf_sql(leaf: Leaf | CompareByKey, subject: str | None = None) -> str:
    """Spell one leaf. `subject` is the SQL that stands for the column, when that is more than its name."""
    subject = subject or quote_name(leaf.column)
    match leaf:
        case Compare(_, operator, value):
            return f"{subject} {operator} {literals(pa.repeat(value, 1))[0]}"
        case CompareColumns(_, operator, other):
            return f"{subject} {operator} {quote_name(other)}"
        case CompareByKey(_, operator, other, keys, values):
            listed = f"SELECT {_unnested(keys)} AS __hr_key, {_unnested(values)} AS __hr_value"
            found = f"SELECT __hr_value FROM ({listed}) WHERE __hr_key = {quote_name(other)}"
            return f"{subject} {operator} cast_to_type(({found}), {subject})"
        case In(_, values, negated):
            return f"{subject} {'NOT ' if negated else ''}IN ({', '.join(literals(values))})"
        case IsNull(_, negated):
            return f"{subject} IS {'NOT ' if negated else ''}NULL"
        case Like(_, pattern, negated):
            return f"{subject} {'NOT ' if negated else ''}LIKE {quote_text(pattern)}"


def _unnested(values: pa.Array) -> str:
    texts = json.dumps(values.cast(pa.string()).to_pylist(), ensure_ascii=False)
    return f"""unnest(from_json({quote_text(texts)}, '["VARCHAR"]'))"""


def literals(values: pa.Array) -> list[str]:
    """Spell constants. Quoted text takes the type of the column that it meets, so it needs no cast."""
    texts: list[str] = values.cast(pa.string()).to_pylist()
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return texts
    return [quote_text(text) for text in texts]
