"""What a source joint declares, whichever form it was written in: columns, filter, DISTINCT, ORDER BY and limit."""

from collections.abc import Callable
from dataclasses import field
from typing import TypeVar

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.sql import nodes
from headrace.sql.expression import Expression
from headrace.sql.nodes import Node, other_keys
from headrace.sql.quoting import fold, tidy_name
from headrace.sql.syntax import Syntax, Unparsable, replaced, with_names_quoted

T = TypeVar("T")

SELF = "__self"
_USE_SQL_JOINT = "A source reads one table, row by row. Move this to a SQL joint that reads the source."
_MODIFIERS = ("DISTINCT_MODIFIER", "ORDER_MODIFIER", "LIMIT_MODIFIER")
_CLAUSES = ("select_list", "from_table", "where_clause", "modifiers", "cte_map")
_CLAUSE_CODES = {"having": Code.SOURCE_AGGREGATE, "qualify": Code.SOURCE_WINDOW}


@dataclass(frozen=True)
class Item:
    """A named output of a source."""

    name: str
    expression: Expression
    place: Place

    @property
    def is_plain(self) -> bool:
        """Whether it is a column under its own name."""
        return self.expression.name is not None and self.expression.name.parts == (self.name,)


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
    """One part of a source's filter, between its top-level ANDs."""

    expression: Expression
    place: Place


@dataclass(frozen=True)
class Ordering:
    """A key of a source's ORDER BY. `expression` is None for ALL."""

    expression: Expression | None
    descending: bool
    nulls_first: bool
    place: Place


@dataclass(frozen=True)
class Selection:
    """The SELECT that a source declares. `table` is what its FROM names."""

    items: tuple[Item | Star, ...]
    filter: tuple[Conjunct, ...] = ()
    distinct: bool = False
    order: tuple[Ordering, ...] = ()
    limit: int | None = None
    table: tuple[str, ...] = (SELF,)
    alias: str | None = None


def read_filter(sql: str, place: Place) -> tuple[Conjunct, ...]:
    try:
        expression = _parsed(Expression.parse, sql)
    except Unparsable as error:
        hint = "Write one boolean expression, without WHERE. A limit has a key of its own."
        message = f"The filter is not exactly one valid expression: {error}."
        raise ProjectError(Code.SOURCE_BAD_FILTER, message, hint, place.down(error.lines_down)) from error
    return _conjuncts(expression, place)


def read_column(name: str | None, sql: str, place: Place) -> Item | Star:
    """Read one entry of `columns`. Without a name, `sql` is a column's name, or anything that SELECT can list."""
    try:
        if name is not None:
            return _item(name, _parsed(Expression.parse, sql), place)
        return _select_item(_parsed(_parse_select_item, sql), place)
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
    """Read a source in SQL form. `place` is that of the text's first line."""
    try:
        whole = _parsed(_parse_statement, sql)
    except Unparsable as error:
        hint = f"Write one statement: SELECT ... FROM {SELF} WHERE ... LIMIT ..."
        message = f"The source is not one valid SELECT: {error}."
        raise ProjectError(Code.BAD_SQL, message, hint, place.down(error.lines_down)) from error
    tree = whole.node

    def at(node: Node) -> Place:
        return place.down(whole.syntax.lines_down(node))

    problems = Diagnostics()
    for code, what, node in _refusals(tree):
        problems.error(code, f"A source cannot have {what}.", _USE_SQL_JOINT, at(node))
    if tree["type"] != "SELECT_NODE":
        raise ProjectError.of(problems)

    items, order = [], []
    conjuncts: tuple[Conjunct, ...] = ()
    limit = None
    table, modifiers = tree["from_table"], {modifier["type"]: modifier for modifier in tree.get("modifiers", ())}
    for node in tree["select_list"]:
        with problems.collect():
            items.append(_select_item(whole.part(node), at(node), table.get("alias") or table.get("table_name", SELF)))
    if where := tree.get("where_clause"):
        with problems.collect():
            conjuncts = _conjuncts(whole.part(where), place)
    for key in modifiers.get("ORDER_MODIFIER", {}).get("orders", ()):
        with problems.collect():
            order.append(_ordering(whole, key, at(key)))
    if "limit" in (clause := modifiers.get("LIMIT_MODIFIER", {})):
        with problems.collect():
            limit = _limit(whole, clause, at(clause))
    problems.raise_errors()
    parts, is_distinct = tuple(table["qualified_name"]["path"]), "DISTINCT_MODIFIER" in modifiers
    return Selection(tuple(items), conjuncts, is_distinct, tuple(order), limit, parts, table.get("alias"))


def with_self_as(syntax: Syntax, table: str) -> str:
    """Return the query with `table` wherever it says `__self`."""
    return replaced(syntax.sql, {token: table for token in syntax.tokens if token.word == SELF})


def _parsed(parse: Callable[[str], T], sql: str) -> T:
    """Parse `sql`. A source's names are the storage's, so `end` needs no quotes where it can only be a name."""
    try:
        return parse(sql)
    except Unparsable:
        return parse(with_names_quoted(sql))


def _parse_statement(sql: str) -> Expression:
    syntax = Syntax(sql)
    return Expression(syntax, syntax.tree)


def _parse_select_item(sql: str) -> Expression:
    syntax = Syntax(f"SELECT {sql}")
    return Expression(syntax, syntax.only_clause("select_list")["select_list"][0])


def _ordering(whole: Expression, order: Node, place: Place) -> Ordering:
    key = None if nodes.is_order_by_all(order["expression"]) else whole.part(order["expression"])
    if key:
        _check(key, Code.SOURCE_BAD_COLUMN, place)
    return Ordering(key, *nodes.sort_direction(order), place)


def _limit(whole: Expression, clause: Node, place: Place) -> int:
    count = whole.part(clause["limit"])
    if count.subqueries:
        raise ProjectError(Code.SOURCE_SUBQUERY, "A source cannot have a subquery.", _USE_SQL_JOINT, place)
    if clause.get("limit_type") == "PERCENTAGE":
        return read_limit(f"{count.text}%", place)
    return read_limit(nodes.whole_number(count.node) or count.text or "ALL", place)


def _refusals(tree: Node) -> list[tuple[Code, str, Node]]:
    found: list[tuple[Code, str, Node]] = []
    if nodes.ctes(tree):
        found.append((Code.SOURCE_WITH, "a WITH clause", tree["cte_map"]))
    if tree["type"] != "SELECT_NODE":
        return [*found, (Code.SOURCE_MANY_TABLES, "a set operation", tree["children"][1])]
    table = tree["from_table"]
    if table["type"] == "JOIN":
        found.append((Code.SOURCE_MANY_TABLES, "a join or a second table", table["right"]))
    elif table["type"] == "SUBQUERY":
        found.append((Code.SOURCE_SUBQUERY, "a subquery", table))
    elif table["type"] != "BASE_TABLE":
        found.append((Code.SOURCE_CLAUSE, f"a SELECT that is not FROM {SELF}", tree))
    elif other_keys(table, "table_name", "schema_name", "catalog_name", "qualified_name", "alias"):
        found.append((Code.SOURCE_CLAUSE, "anything but a name and an alias in FROM", table))
    kinds = [modifier["type"] for modifier in tree.get("modifiers", ())]
    if kinds != [kind for kind in _MODIFIERS if kind in kinds]:
        found.append((Code.SOURCE_SUBQUERY, "ORDER BY or LIMIT after a query in parentheses that has its own", tree))
    for modifier in tree.get("modifiers", ()):
        for key in other_keys(modifier, "orders", "limit", "limit_type"):
            found.append((Code.SOURCE_CLAUSE, "OFFSET" if key == "offset" else "DISTINCT ON", modifier))
    if nodes.has_group_by(tree):
        found.append((Code.SOURCE_AGGREGATE, "GROUP BY", tree.get("group_expressions", [tree])[0]))
    for key in other_keys(tree, *_CLAUSES, *nodes.GROUPING_KEYS):
        found.append((_CLAUSE_CODES.get(key, Code.SOURCE_CLAUSE), key.upper(), tree[key]))
    return found


def _conjuncts(expression: Expression, place: Place) -> tuple[Conjunct, ...]:
    found = tuple(Conjunct(part, place.down(part.lines_down)) for part in expression.conjuncts())
    problems = Diagnostics()
    for conjunct in found:
        with problems.collect():
            _check(conjunct.expression, Code.SOURCE_BAD_FILTER, conjunct.place)
    problems.raise_errors()
    return found


def is_plain_star(node: Node) -> bool:
    """Whether it is `*` or `t.*`, with no modifier but EXCLUDE, REPLACE and RENAME of bare names."""
    if node["class"] != "STAR" or other_keys(node, "relation_name", "exclude_list", "replace_list", "rename_list"):
        return False
    return not any(other_keys(entry["key"], "column") for entry in node.get("rename_list", ()))


def read_star(star: Expression, place: Place) -> Star:
    return Star(
        place,
        tuple(star.node.get("exclude_list", ())),
        {entry["key"]: star.part(entry["value"]) for entry in star.node.get("replace_list", ())},
        {entry["key"]["column"]: entry["value"] for entry in star.node.get("rename_list", ())},
    )


def _select_item(expression: Expression, place: Place, table: str = SELF) -> Item | Star:
    node = expression.node
    if is_plain_star(node):
        if fold(owner := node.get("relation_name", SELF)) not in (SELF, fold(table)):
            message = f"A source cannot have a star over '{owner}', which is not its table."
            hint = f"List the fields of a struct, as in {tidy_name(owner)}.field, or expand it in a SQL joint."
            raise ProjectError(Code.SOURCE_BAD_COLUMN, message, hint, place)
        found = read_star(expression, place)
        for replacement in found.replace.values():
            _check(replacement, Code.SOURCE_BAD_COLUMN, place)
        return found
    name = node.get("alias") or (expression.name.parts[-1] if expression.name else expression.text)
    return _item(name, expression, place)


def _item(name: str, expression: Expression, place: Place) -> Item:
    _check(expression, Code.SOURCE_BAD_COLUMN, place)
    if not name or fold(name) == SELF:
        raise ProjectError(Code.SOURCE_BAD_COLUMN, f"A column cannot be named '{name}'.", "Rename it.", place)
    return Item(name, expression, place)


def _check(expression: Expression, invalid: Code, place: Place) -> None:
    refusals = [
        (expression.subqueries, Code.SOURCE_SUBQUERY, "a subquery"),
        (expression.windows, Code.SOURCE_WINDOW, "a window function"),
        (expression.has_aggregate, Code.SOURCE_AGGREGATE, "an aggregate"),
        (expression.returns_rows, Code.SOURCE_CLAUSE, "a function that returns several rows"),
        (expression.has_wildcard, invalid, "a pattern or a position in place of one value"),
        (not expression.is_faithful, invalid, "an expression whose text the planner cannot make out"),
    ]
    for applies, code, what in refusals:
        if applies:
            shown = f": {expression.text[:200]}" if expression.text else "."
            raise ProjectError(code, f"A source cannot have {what}{shown}", _USE_SQL_JOINT, place)
