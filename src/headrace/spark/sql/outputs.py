"""The list after SELECT, with its stars spelled out."""

from dataclasses import dataclass

from sqlglot import exp

from headrace.spark.sql.parsing import is_call, only, unwrap
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.scope import Column, Scope, resolved
from headrace.sql.quoting import fold, quote_text


@dataclass(frozen=True)
class Output:
    name: str
    node: exp.Expr
    is_alias: bool = False


def outputs(items: list[exp.Expr], scope: Scope) -> list[Output]:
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
            found.append(Output(fold(item.alias), item.this, is_alias=True))
        else:
            found.append(Output(fold(item.unnest().name) if isinstance(unwrap(item), exp.Column) else "", item))
    return found


def _matching(pattern: str, scope: Scope) -> list[Output]:
    """Names are folded here, so the pattern is tried on each as it is spelled."""
    if any(column.name not in scope.translation.spellings for column in scope.star):
        raise Refused("COLUMNS over a column with no name of its own")
    found = []
    for column in scope.star:
        tests = (
            f"regexp_matches({quote_text(name)}, {quote_text(pattern)})"
            for name in scope.translation.spellings[column.name]
        )
        answers = set(map(scope.oracle.text, tests))
        if len(answers) > 1:
            raise Refused("COLUMNS over names that differ only in case")
        found += [Output(column.name, resolved(column))] * (answers == {"true"})
    return found


def _star(star: exp.Expr, table: str, scope: Scope) -> list[Output]:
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
        found.append(Output(name, node, is_alias=column.name in replaced or name != column.name))
    return found


def _means(node: exp.Expr, column: Column) -> bool:
    return fold(node.name) == column.name and fold(node.text("table")) in ("", column.table)
