"""The list after SELECT, with its stars spelled out."""

from dataclasses import dataclass

from sqlglot import exp

from headrace.spark.sql.parsing import is_call, only, unwrap
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.scope import BoundColumn, SparkScope, resolved
from headrace.sql.quoting import fold, quote_text


@dataclass(frozen=True)
class SelectItem:
    """One output of a SELECT, not yet translated."""

    name: str
    node: exp.Expr
    is_alias: bool = False


def outputs(items: list[exp.Expr], scope: SparkScope) -> list[SelectItem]:
    found = []
    for item in items:
        if isinstance(item, exp.Star):
            found += _star(item, "", scope)
        elif isinstance(item, exp.Column) and item.is_star:
            only(item, "this", "table")
            found += _star(item.this, fold(item.table), scope)
        elif is_call(item, "columns") and item.expressions[0].is_string:
            found += _matching(item.expressions[0].name, scope)
        elif isinstance(item, exp.Alias):
            found.append(SelectItem(fold(item.alias), item.this, is_alias=True))
        else:
            found.append(SelectItem(fold(item.unnest().name) if isinstance(unwrap(item), exp.Column) else "", item))
    return found


def _matching(pattern: str, scope: SparkScope) -> list[SelectItem]:
    """Expand `COLUMNS(pattern)`. Names are folded here, so the pattern is tried on each of their spellings."""
    if any(column.name not in scope.translation.spellings for column in scope.star):
        raise Refused("COLUMNS over a column with no name of its own")
    found = []
    for column in scope.star:
        names = map(quote_text, scope.translation.spellings[column.name])
        answers = {scope.oracle.text(f"regexp_matches({name}, {quote_text(pattern)})") for name in names}
        if len(answers) > 1:
            raise Refused("COLUMNS over names that differ only in case")
        if answers == {"true"}:
            found.append(SelectItem(column.name, resolved(column)))
    return found


def _star(star: exp.Expr, table: str, scope: SparkScope) -> list[SelectItem]:
    only(star, "except_", "replace", "rename")
    columns = [column for column in scope.columns if column.table == table] if table else list(scope.star)
    if not columns:
        raise Refused(f"{table}.*, which is not a table")
    excluded, renames = star.args.get("except_") or [], star.args.get("rename") or []
    is_merged = len(scope.star) != len(scope.columns)
    if is_merged and any(name.text("table") for name in [*excluded, *(rename.this for rename in renames)]):
        raise Refused("EXCLUDE or RENAME with a table's name, after USING")
    replaced = {fold(item.alias): item.this for item in star.args.get("replace") or ()}
    found = []
    for column in columns:
        if any(_means(name, column) for name in excluded):
            continue
        name = next((fold(rename.alias) for rename in renames if _means(rename.this, column)), column.name)
        if column.name in replaced and sum(other.name == column.name for other in columns) > 1:
            raise Refused(f"REPLACE of the ambiguous name {column.name}")
        node = replaced.get(column.name) or resolved(column)
        found.append(SelectItem(name, node, is_alias=column.name in replaced or name != column.name))
    return found


def _means(node: exp.Expr, column: BoundColumn) -> bool:
    return fold(node.name) == column.name and fold(node.text("table")) in ("", column.table)
