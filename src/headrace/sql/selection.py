"""What a source joint declares, whichever form it was written in: columns, filter, DISTINCT, ORDER BY and limit."""

from __future__ import annotations

from dataclasses import dataclass, field

from sqlglot import exp

from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.sql.expression import Expression
from headrace.sql.quoting import fold, tidy_name
from headrace.sql.syntax import Syntax, Unparsable

SELF = "__self"
_USE_SQL_JOINT = "A source reads one table, row by row. Move this to a SQL joint that reads the source."


@dataclass(frozen=True)
class Item:
    name: str
    expression: Expression
    place: Place


@dataclass(frozen=True)
class Star:
    """Every column of the table. The keys of its modifiers are column names as written."""

    place: Place
    exclude: tuple[str, ...] = ()
    replace: dict[str, Expression] = field(default_factory=dict)
    rename: dict[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        modifiers = {
            "EXCLUDE": [tidy_name(name) for name in self.exclude],
            "REPLACE": [f"{expression.text} AS {tidy_name(name)}" for name, expression in self.replace.items()],
            "RENAME": [f"{tidy_name(old)} AS {tidy_name(new)}" for old, new in self.rename.items()],
        }
        return "*" + "".join(f" {word} ({', '.join(parts)})" for word, parts in modifiers.items() if parts)


@dataclass(frozen=True)
class Conjunct:
    expression: Expression
    place: Place


@dataclass(frozen=True)
class Ordering:
    expression: Expression
    descending: bool
    nulls_first: bool
    place: Place


@dataclass(frozen=True)
class Selection:
    items: tuple[Item | Star, ...]
    filter: tuple[Conjunct, ...] = ()
    distinct: bool = False
    order: tuple[Ordering, ...] = ()
    limit: int | None = None
    table: tuple[str, ...] = (SELF,)
    """What FROM names."""
    alias: str | None = None


def read_filter(sql: str, place: Place) -> tuple[Conjunct, ...]:
    try:
        expression = Expression.parse(sql)
    except Unparsable as error:
        hint = "Write one boolean expression, without WHERE. A limit has a key of its own."
        message = f"The filter is not exactly one valid expression: {error}."
        raise ProjectError(Code.SOURCE_BAD_FILTER, message, hint, place.down(error.lines_down)) from error
    return _conjuncts(expression, place)


def read_column(name: str | None, sql: str, place: Place) -> Item | Star:
    """One entry of `columns`. Without a name, `sql` is a column's own name, or anything that SELECT can list."""
    try:
        if name is not None:
            return _item(name, Expression.parse(sql), place)
        syntax = Syntax(sql)
        return _select_item(Expression(syntax, syntax.select_item()), place)
    except Unparsable as error:
        message = f"The column '{name or sql}' is not exactly one valid expression: {error}."
        hint = 'Write one expression for each column, such as total: price * quantity. Quote odd names: "Order Date".'
        raise ProjectError(Code.SOURCE_BAD_COLUMN, message, hint, place) from error


def read_limit(value: object, place: Place) -> int:
    if type(value) is not int or not 0 < value < 2**62:
        message = f"The limit must be a positive whole number, not {value!r}."
        raise ProjectError(Code.BAD_LIMIT, message, "Write a number such as 1000, or remove the limit.", place)
    return value


def read_select(sql: str, place: Place) -> Selection:
    """A source in SQL form. `place` is that of the text's first line."""
    try:
        syntax = Syntax(sql)
        tree = syntax.statement()
    except Unparsable as error:
        hint = f"Write one statement: SELECT ... FROM {SELF} WHERE ... LIMIT ..."
        message = f"The source is not one valid SELECT: {error}."
        raise ProjectError(Code.BAD_SQL, message, hint, place.down(error.lines_down)) from error
    while isinstance(tree, exp.Subquery) and not any(value for key, value in tree.args.items() if key != "this"):
        tree = tree.this
    whole = Expression(syntax, tree)

    def at(node: exp.Expr) -> Place:
        lines = (syntax.lines_down(inner) or inner.meta.get("line", 1) - 1 for inner in node.dfs())
        return place.down(next(filter(None, lines), 0))

    problems = Diagnostics()
    for code, what, node in _refusals(tree):
        problems.error(code, f"A source cannot have {what}.", _USE_SQL_JOINT, at(node))
    if not isinstance(tree, exp.Select):
        raise ProjectError.of(problems)

    items, order = [], []
    conjuncts: tuple[Conjunct, ...] = ()
    limit = None
    label = tree.args["from_"].this.alias_or_name if tree.args.get("from_") else SELF
    for node in tree.expressions:
        with problems.collect():
            items.append(_select_item(whole.part(node), at(node), label))
    if where := tree.args.get("where"):
        with problems.collect():
            conjuncts = _conjuncts(whole.part(where.this), place)
    for key in tree.args["order"].expressions if tree.args.get("order") else ():
        with problems.collect():
            place_of_key = at(key)
            value = _order_key(whole.part(key.this), place_of_key)
            order.append(Ordering(value, bool(key.args.get("desc")), bool(key.args.get("nulls_first")), place_of_key))
    if clause := tree.args.get("limit"):
        with problems.collect():
            if clause.find(exp.Query):
                raise ProjectError(Code.SOURCE_SUBQUERY, "A source cannot have a subquery.", _USE_SQL_JOINT, at(clause))
            limit = read_limit(row_count(whole, clause) or _limit_text(whole, clause), at(clause))
    problems.raise_errors()
    table = tree.args["from_"].this
    parts = tuple(part.name for part in table.parts)
    distinct = bool(tree.args.get("distinct"))
    return Selection(tuple(items), conjuncts, distinct, tuple(order), limit, parts, table.alias or None)


def is_all(key: exp.Expr) -> bool:
    """Whether it is the key of `ORDER BY ALL`."""
    return isinstance(key, exp.Var) and key.name.upper() == "ALL"


def _order_key(key: Expression, place: Place) -> Expression:
    if is_all(key.node):
        key.node.meta["span"] = (0, len("ALL"))
        return Expression(Syntax("ALL"), key.node)
    _check(key, Code.SOURCE_BAD_COLUMN, place)
    return key


def row_count(within: Expression, clause: exp.Expr) -> int | None:
    """The number in a LIMIT, FETCH or OFFSET clause, if it is a plain one."""
    options = clause.args.get("limit_options")
    if clause.args.get("offset") or (options and (options.args.get("percent") or options.args.get("with_ties"))):
        return None
    count = clause.args.get("count") or clause.args.get("expression")
    return within.part(count).position if count else None


def _limit_text(within: Expression, clause: exp.Expr) -> str:
    return within.syntax.text(clause) or clause.sql(dialect="duckdb").removeprefix("LIMIT").strip()


def _refusals(tree: exp.Expr) -> list[tuple[Code, str, exp.Expr]]:
    found: list[tuple[Code, str, exp.Expr]] = []
    if tree.args.get("with_"):
        found.append((Code.SOURCE_WITH, "a WITH clause", tree.args["with_"]))
    if isinstance(tree, exp.SetOperation):
        return [*found, (Code.SOURCE_MANY_TABLES, "a set operation", tree.expression)]
    if not isinstance(tree, exp.Select):
        return [*found, (Code.BAD_SQL, "any statement but a SELECT", tree)]
    found += [(Code.SOURCE_MANY_TABLES, "a join or a second table", join) for join in tree.args.get("joins") or ()]
    table = tree.args["from_"].this if tree.args.get("from_") else None
    if isinstance(table, exp.Subquery):
        joined = isinstance(table.this, exp.Table)
        found.append(
            (Code.SOURCE_MANY_TABLES, "a join", table) if joined else (Code.SOURCE_SUBQUERY, "a subquery", table)
        )
    elif not (isinstance(table, exp.Table) and isinstance(table.this, exp.Identifier)):
        found.append((Code.SOURCE_CLAUSE, f"a SELECT that is not FROM {SELF}", tree))
    elif table.alias_column_names or any(table.args.get(key) for key in table.args.keys() - _TABLE_ARGUMENTS):
        found.append((Code.SOURCE_CLAUSE, "anything but a name and an alias in FROM", table))
    if tree.args.get("distinct") and tree.args["distinct"].args.get("on"):
        found.append((Code.SOURCE_CLAUSE, "DISTINCT ON", tree))
    for key, clause in tree.args.items():
        if clause and key not in ("expressions", "from_", "joins", "with_", "where", "distinct", "order", "limit"):
            code, what = _CLAUSES.get(key, (Code.SOURCE_CLAUSE, key.upper()))
            found.append((code, what, clause if isinstance(clause, exp.Expr) else tree))
    return found


_TABLE_ARGUMENTS = {"this", "db", "catalog", "alias"}
_CLAUSES = {
    "group": (Code.SOURCE_AGGREGATE, "GROUP BY"),
    "having": (Code.SOURCE_AGGREGATE, "HAVING"),
    "qualify": (Code.SOURCE_WINDOW, "QUALIFY"),
    "windows": (Code.SOURCE_WINDOW, "a WINDOW clause"),
}


def _conjuncts(expression: Expression, place: Place) -> tuple[Conjunct, ...]:
    found = tuple(Conjunct(part, place.down(part.lines_down)) for part in expression.conjuncts())
    problems = Diagnostics()
    for conjunct in found:
        with problems.collect():
            _check(conjunct.expression, Code.SOURCE_BAD_FILTER, conjunct.place)
    problems.raise_errors()
    return found


def star_of(node: exp.Expr) -> exp.Star | None:
    """The star, if `node` is `*` or `t.*`."""
    star = node.this if isinstance(node, exp.Column) else node
    return star if isinstance(star, exp.Star) else None


def read_star(within: Expression, star: exp.Star, place: Place) -> Star:
    return Star(
        place,
        tuple(column.name for column in star.args.get("except_") or ()),
        {entry.alias: within.part(entry.this) for entry in star.args.get("replace") or ()},
        {entry.this.name: entry.alias for entry in star.args.get("rename") or ()},
    )


def is_plain_star(star: exp.Star) -> bool:
    entries = [*(star.args.get("replace") or ()), *(star.args.get("rename") or ())]
    others = any(value for key, value in star.args.items() if key not in ("except_", "replace", "rename"))
    return not others and all(isinstance(entry, exp.Alias) for entry in entries)


def _select_item(expression: Expression, place: Place, table: str = SELF) -> Item | Star:
    node = expression.node
    if (star := star_of(node)) and is_plain_star(star):
        if node is not star and fold(owner := node.text("table")) not in (SELF, fold(table)):
            message = f"A source cannot have a star over '{owner}', which is not its table."
            hint = f"List the fields of a struct, as in {tidy_name(owner)}.field, or expand it in a SQL joint."
            raise ProjectError(Code.SOURCE_BAD_COLUMN, message, hint, place)
        found = read_star(expression, star, place)
        for replacement in found.replace.values():
            _check(replacement, Code.SOURCE_BAD_COLUMN, place)
        return found
    if isinstance(node, exp.Alias):
        return _item(node.alias, expression.part(node.this), place)
    return _item(expression.name.parts[-1] if expression.name else expression.text, expression, place)


def _item(name: str, expression: Expression, place: Place) -> Item:
    _check(expression, Code.SOURCE_BAD_COLUMN, place)
    if not name or fold(name) == SELF:
        raise ProjectError(Code.SOURCE_BAD_COLUMN, f"A column cannot be named '{name}'.", "Rename it.", place)
    return Item(name, expression, place)


def _check(expression: Expression, invalid: Code, place: Place) -> None:
    refusals = [
        (expression.subqueries, Code.SOURCE_SUBQUERY, "a subquery"),
        (expression.has_window, Code.SOURCE_WINDOW, "a window function"),
        (expression.has_aggregate, Code.SOURCE_AGGREGATE, "an aggregate"),
        (expression.returns_rows, Code.SOURCE_CLAUSE, "a function that returns several rows"),
        (expression.has_wildcard or not expression.text, invalid, "a pattern or a position in place of one value"),
    ]
    for applies, code, what in refusals:
        if applies:
            shown = f": {expression.text[:200]}" if expression.text else "."
            raise ProjectError(code, f"A source cannot have {what}{shown}", _USE_SQL_JOINT, place)
