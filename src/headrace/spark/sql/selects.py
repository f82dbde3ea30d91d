"""One SELECT, as a stack of steps in DuckDB's order: rows, groups, windows, outputs, DISTINCT, ORDER BY, LIMIT."""

from dataclasses import dataclass, replace
from itertools import combinations, product

from sqlglot import exp

from headrace.spark.sql.casts import cast, comparable, null, sort_key
from headrace.spark.sql.expressions import condition, value
from headrace.spark.sql.joins import FromClause, source
from headrace.spark.sql.parsing import bare_name, is_call, only, position, unwrap
from headrace.spark.sql.scope import BoundColumn, Groups, Layer, SparkScope, resolved
from headrace.spark.sql.summaries import has_aggregate, summarises
from headrace.spark.sql.values import Refused, SparkQuery, SparkSortKey, Value, require_comparable
from headrace.sql.quoting import fold, quote_text

Keys = tuple[str, ...]
MODIFIERS = ("with_", "order", "limit", "offset")
_CLAUSES = ("expressions", "from_", "joins", "where", "group", "having", "windows", "qualify", "distinct")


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


class Grouping:
    """The GROUP BY of one SELECT: its keys and grouping sets."""

    def __init__(self, node: exp.Expr | None, outputs: list[SelectItem], scope: SparkScope) -> None:
        self.groups, self._outputs, self._scope = Groups(), outputs, scope
        self._kinds: dict[str, str] = {}
        uses = scope.outer_uses
        self._sets: list[Keys] = self._read(node) if node else [()]
        if scope.outer_uses > uses:
            raise Refused("GROUP BY a column of an outer query")
        self.has_sets = len(self._sets) > 1

    def _read(self, node: exp.Expr) -> list[Keys]:
        only(node, "expressions", "all")
        if not node.args.get("all"):
            return [sum(parts, ()) for parts in product(*map(self._choices, node.expressions))]
        plain = [output.node for output in self._outputs if not summarises(output.node, self._scope)]
        return [tuple(self._key(part) for part in plain if not value(part, self._scope).constant)]

    def _choices(self, node: exp.Expr) -> list[Keys]:
        if isinstance(node, exp.GroupingSets):
            return [keys for part in node.expressions for keys in self._choices(part)]
        if not isinstance(node, exp.Rollup | exp.Cube):
            return [self._keys(node)]
        parts = [self._keys(part) for part in node.expressions]
        sizes = range(len(parts) + 1)
        if isinstance(node, exp.Rollup):
            return [sum(parts[:size], ()) for size in sizes]
        return [sum(chosen, ()) for size in sizes for chosen in combinations(parts, size)]

    def _keys(self, node: exp.Expr) -> Keys:
        parts = map(unwrap, node.expressions if isinstance(node, exp.Tuple) else [node])
        return tuple(
            self._key(self._outputs[int(part.name) - 1].node if isinstance(part, exp.Literal) and part.is_int else part)
            for part in parts
        )

    def _key(self, node: exp.Expr) -> str:
        key = value(node, self._scope)
        sql = comparable(self._scope.oracle, key, "GROUP BY")
        name = self.groups.keys.add(self._scope.translation, sql, key.kind).sql
        self._kinds[name] = key.kind
        return name

    def step(self, rows: str) -> str:
        """Return the SELECT that groups `rows`, a FROM clause with its WHERE."""
        groups, keys = self.groups, list(self._kinds)
        calls = groups.aggregates.names
        if sum("(DISTINCT " in sql for sql in calls) > 1 and any(" WITHIN GROUP " in sql for sql in calls):
            # Spark's planner fails on this.
            raise Refused("string_agg with ORDER BY beside several DISTINCT aggregates")
        totals = groups.aggregates.items() or [f"count(*) AS {self._scope.translation.fresh()}"]
        keyed = f"FROM (SELECT {', '.join(['*', *groups.keys.items()])} {rows})" if keys else rows
        sets = [", ".join(dict.fromkeys(chosen)) for chosen in self._sets if chosen]
        selects = []
        if sets:
            flag = "CAST(grouping({}) AS BIGINT)" if len(sets) > 1 else "0L"
            flags = [f"{flag.format(key)} AS {name}" for key, name in groups.flags.names.items()]
            by = f"GROUPING SETS ({', '.join(f'({chosen})' for chosen in sets)})" if len(sets) > 1 else sets[0]
            selects.append(f"SELECT {', '.join(keys + flags + totals)} {keyed} GROUP BY {by}")
        # Spark's empty grouping set may give no row for no input, so the grand total is a query of its own.
        nulls = [f"{null(kind)} AS {name}" for name, kind in self._kinds.items()]
        flags = [f"1L AS {name}" for name in groups.flags.names.values()]
        selects += [f"SELECT {', '.join(nulls + flags + totals)} {rows}"] * self._sets.count(())
        return " UNION ALL ".join(selects)


def select(node: exp.Expr, scope: SparkScope) -> SparkQuery:
    only(node, *_CLAUSES, *MODIFIERS)
    first = node.args.get("from_")
    rows = source(first.this, node.args.get("joins") or [], scope) if first else FromClause("(SELECT 1)")
    scope = rows.seen_from(scope)
    return over(node, rows, outputs(node.expressions, scope), scope)


def over(node: exp.Expr, rows: FromClause, items: list[SelectItem], scope: SparkScope) -> SparkQuery:
    """Translate the clauses of `node` after FROM."""
    args, uses, windows = node.args, scope.outer_uses, Layer()
    named = {fold(window.name): window for window in args.get("windows") or ()}
    scope = replace(scope, aliases={item.name: item.node for item in items if item.is_alias}, named_windows=named)
    sql = f"FROM {rows.sql}" + _where(args.get("where"), scope)
    clauses = filter(None, map(args.get, ("order", "qualify", "distinct")))
    later = [*(item.node for item in items), *named.values(), *clauses]
    grouping = None
    if args.get("group") or args.get("having") or any(map(has_aggregate, later)):
        grouping = Grouping(args.get("group"), items, scope)
        scope = replace(scope, groups=grouping.groups)
    having = _where(args.get("having"), replace(scope, aliases_first=True))
    scope = replace(scope, windows=windows)
    values = _values(items, scope)
    qualify = _where(args.get("qualify"), scope)
    order = _order(args["order"], items, values, scope) if args.get("order") else []
    distinct = args.get("distinct")
    on = distinct and distinct.args.get("on")
    firsts = [_term(key, items, values, scope) for key in on.expressions] if on else []
    if grouping:
        sql = f"FROM ({grouping.step(sql)}){having}"
    if windows.names:
        sql = f"FROM (SELECT *, {', '.join(windows.items())} {sql})"
    if qualify and not windows.names:
        raise Refused("QUALIFY without a window")
    limit = _limit(node, scope)
    if scope.outer_uses > uses and (windows.names or firsts or args.get("offset") or (grouping and grouping.has_sets)):
        raise Refused("a correlated subquery with a window, DISTINCT ON, OFFSET or grouping sets")
    if not order and (limit or firsts):
        scope.require_unsorted("DISTINCT ON" if firsts else "LIMIT")
    sql = _finish(sql + qualify, values, order, firsts, bool(distinct), scope) + limit
    columns = tuple((item.name, found.kind) for item, found in zip(items, values, strict=True))
    return SparkQuery(sql, columns, bool(order) or (rows.is_sorted and not grouping))


def _where(clause: exp.Expr | None, scope: SparkScope) -> str:
    return f" WHERE {condition(clause.this, scope)}" if clause else ""


def _values(items: list[SelectItem], scope: SparkScope) -> list[Value]:
    """Translate the outputs. Each sees the aliases before it."""
    values = []
    aliases: dict[str, exp.Expr] = {}
    for item in items:
        values.append(value(item.node, replace(scope, aliases=dict(aliases))))
        if item.is_alias:
            aliases[item.name] = item.node
    return values


def _term(node: exp.Expr, items: list[SelectItem], values: list[Value], scope: SparkScope) -> Value:
    """A key of ORDER BY or DISTINCT ON. Only a bare name means an output before it means a column."""
    node = unwrap(node)
    if (index := position(node)) is not None:
        return values[index]
    matches = [(item, found) for item, found in zip(items, values, strict=True) if item.name == bare_name(node)]
    if aliased := [found for item, found in matches if item.is_alias]:
        return aliased[-1]
    if len({found for _, found in matches}) == 1:
        return matches[0][1]
    return value(node, scope)


def _order(clause: exp.Expr, items: list[SelectItem], values: list[Value], scope: SparkScope) -> list[SparkSortKey]:
    keys = []
    for key in clause.expressions:
        is_all = isinstance(key.this, exp.Var) and key.this.name.upper() == "ALL"
        terms = values if is_all else [_term(key.this, items, values, scope)]
        keys += [sort_key(scope.oracle, key, term) for term in terms]
    return keys


def _finish(
    rows: str, values: list[Value], order: list[SparkSortKey], firsts: list[Value], is_distinct: bool, scope: SparkScope
) -> str:
    listed = [cast(scope.oracle, found) for found in values]
    if not order and not is_distinct:
        return f"{select_list(listed)} {rows}"
    layer, translation = Layer(), scope.translation
    names = [layer.add(translation, sql, "").sql for sql in listed]
    if is_distinct and not firsts:
        for found in values:
            require_comparable(found.kind, "DISTINCT")
        if any(key.sql not in layer.names for key in order):
            raise Refused("DISTINCT with ORDER BY on what it does not select")
    keys = ", ".join(str(replace(key, sql=layer.add(translation, key.sql, key.kind).sql)) for key in order)
    parts = [layer.add(translation, comparable(scope.oracle, key, "DISTINCT ON"), key.kind).sql for key in firsts]
    rows = f"FROM (SELECT {'DISTINCT ' if is_distinct and not firsts else ''}{', '.join(layer.items())} {rows})"
    if firsts:
        rank = f"row_number() OVER (PARTITION BY {', '.join(parts)} ORDER BY {keys or 'true'})"
        rows = f"FROM (SELECT *, {rank} AS place {rows}) WHERE place = 1"
    return f"{select_list(names)} {rows}" + (f" ORDER BY {keys}" if keys else "")


def select_list(columns: list[str]) -> str:
    return "SELECT " + ", ".join(f"{sql} AS c{i}" for i, sql in enumerate(columns))


def _limit(node: exp.Expr, scope: SparkScope) -> str:
    counts = {}
    for word in ("LIMIT", "OFFSET"):
        if clause := node.args.get(word.lower()):
            if clause.args.get("limit_options"):
                raise Refused("FETCH or a LIMIT in percent")
            only(clause, "expression")
            counts[word] = scope.oracle.whole(value(clause.expression, scope), f"a count of {word}")
    if sum(counts.values()) >= 2**31:
        raise Refused(f"LIMIT and OFFSET past {2**31 - 1:,} rows")
    return "".join(f" {word} {count}" for word, count in counts.items())
