"""Puts a constant in place of each `$name` in SQL, in such a form that it can be read only as a value.

before: SELECT $tenant, 1-$n FROM t WHERE region IN $regions ORDER BY $n
after:  SELECT ('acme') AS tenant, 1-(-2) FROM t WHERE region IN ('EU', 'US') ORDER BY coalesce(-2, NULL)
"""

import re
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal

from headrace.errors import Code, Diagnostics, Place, ProjectError, suggest
from headrace.sql.constants import Constant, Unspellable, constant_sql
from headrace.sql.native import tokens_of
from headrace.sql.nodes import own_children, walk
from headrace.sql.quoting import fold, tidy_name
from headrace.sql.syntax import Syntax, Token, Unparsable, replaced, tokenize, with_names_quoted, with_plain_spaces

_REFERENCE = re.compile(r"\$[^\W\d]\w*")
_EDGE = Token("operator", ";", 0, 0)
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_BEFORE_AN_OPERAND = frozenset(("=", "<", ">", "<=", ">=", "<>", "!=", "||", "like", "ilike"))
_AFTER_A_LIST = frozenset(
    (";", "from", "where", "group", "having", "window", "qualify", "order", "limit", "offset", "fetch", "using"),
) | {"union", "except", "intersect"}
_AFTER_A_KEY = _AFTER_A_LIST | {",", "asc", "desc", "nulls", "collate", "with", "for"}
_OF_KEYS = ("by", "rollup", "cube", "sets", "distinct on")
_OF_TABLES = ("from", "join", "query", "query_table")
_WITH_FROM = ("extract", "substring", "substr", "trim", "overlay")


def with_constants(
    sql: str, dialect: str, place: Place, names: Collection[str], value_of: Callable[[str], Constant]
) -> str:
    """Return `sql` with the values of the variables `names`. `place` is that of its first line.

    Where the dialect has names that start with `$`, as MySQL has, those stay in a project with no variables.
    """
    is_strict = bool(names) or dialect in ("duckdb", "postgres", "sqlite")
    if not (is_strict and _REFERENCE.search(sql)):
        return sql
    text = _Text(with_plain_spaces(sql) if dialect == "duckdb" else sql, dialect)
    problems, constants = Diagnostics(), dict[int, str]()
    for index, name in text.references():
        with problems.collect(place.down(text.lines_down(index)) if place.file else place):
            if name not in names:
                hint = suggest(name, names) if names else "Declare it under 'vars'; for copy and mirror, with --var."
                quoting = " For a name that starts with $, use quotes." if dialect == "mysql" else ""
                raise ProjectError(Code.UNKNOWN_NAME, f"There is no variable '{name}'.", hint + quoting)
            try:
                constants[index] = text.constant(index, value_of(name))
            except Unspellable as error:
                hint = "A variable is a value. In a key such as 'table', write it as ${" + name + "}."
                raise ProjectError(Code.BAD_SQL, f"${name} cannot stand here: {error}.", hint) from None
    Diagnostics(dict.fromkeys(problems)).raise_errors()
    return text.replaced(constants) if constants else sql


def _tokens(sql: str, dialect: str) -> list[Token]:
    """Return the tokens of `sql`, with each `$name` as one. DuckDB quotes and comments as PostgreSQL does."""
    if dialect in ("mysql", "sqlite"):
        return tokens_of(sql, dialect)
    tokens: list[Token] = []
    for token in tokenize(sql):
        if token.kind == "word" and tokens and (tokens[-1].text, tokens[-1].end) == ("$", token.start):
            token = Token("word", f"${token.text}", tokens.pop().start, token.end)
        tokens.append(token)
    return tokens


class _Text:
    """SQL as tokens, which tell what a `$name` would mean where it stands."""

    def __init__(self, sql: str, dialect: str) -> None:
        self.sql, self.dialect, self.tokens = sql, dialect, _tokens(sql, dialect)

    def token(self, index: int) -> Token:
        return self.tokens[index] if 0 <= index < len(self.tokens) else _EDGE

    def word(self, index: int) -> str:
        """Return the folded text of a token. A keyword that serves as a name, as in `t.from`, is just `name`."""
        text, before = fold(self.token(index).text), fold(self.token(index - 1).text)
        return "name" if text.isidentifier() and before in (".", "as") else text

    def lines_down(self, index: int) -> int:
        return self.sql.encode().count(b"\n", 0, self.tokens[index].start)

    def references(self) -> Iterator[tuple[int, str]]:
        for index, token in enumerate(self.tokens):
            if token.kind == "word" and _REFERENCE.fullmatch(token.text) and self.word(index - 1) != ".":
                yield index, token.text[1:]

    def constant(self, index: int, value: Constant) -> str:
        """Return the SQL for the variable at `index`. Raises Unspellable."""
        before, after, owner = self.word(index - 1), self.token(index + 1), self._owner(index)
        if owner in _OF_TABLES:
            raise Unspellable("it would name a table or a file, or be a query")
        if isinstance(value, tuple):
            return self._list(index, ", ".join(constant_sql(item, self.dialect) for item in value))
        sql = constant_sql(value, self.dialect)
        if owner in _OF_KEYS and self._ends_a_key(index, owner):
            # A bare number would be the position of a column.
            return f"coalesce({sql}, NULL)"
        is_open = after.kind != "string" and not after.text.startswith((".", "["))
        if isinstance(value, int | Decimal | float) and sql[0].isdigit():
            # Some clauses take no parentheses, such as MySQL's LIMIT.
            is_joined = self.token(index - 1).end == self.tokens[index].start and re.search(r"[\w.]$", before)
            is_bare = not is_joined and before not in ("#", "?", "in")
        else:
            is_bare = before in _BEFORE_AN_OPERAND and not sql.startswith("-")
        return sql if is_bare and is_open else f"({sql})"

    def _list(self, index: int, items: str) -> str:
        if self.word(index - 1) == "in":
            return f"({items})"
        if (self.word(index - 2), self.word(index - 1), self.word(index + 1)) == ("in", "(", ")"):
            return items
        if self.dialect not in ("duckdb", "postgres"):
            raise Unspellable("this database takes a list only after IN")
        return f"([{items}])" if self.dialect == "duckdb" else f"(ARRAY[{items}])"

    def _owner(self, index: int) -> str:
        """Return the word before the list in which the token at `index` starts an item, such as `by` or `md5`."""
        at = index - 1
        while self.word(at) in ("(", "+", "-", ","):
            at = self._list_start(at) if self.word(at) == "," else at - 1
        if self.word(at) == "on" and self.word(at - 1) == "distinct":
            return "distinct on"
        # sqlglot has ORDER BY as one token.
        word = self.word(at).split()[-1]
        if word == "from" and not self._is_clause(at):
            return ""
        return "" if word.startswith("query") and self.word(at + 1) != "(" else word

    def _list_start(self, comma: int) -> int:
        """Return the index of the keyword or the bracket that opens the list of a comma."""
        for at in self._outside_brackets(comma, -1):
            word = self.word(at).split()[-1]
            if word in ("select", "values", "by", "limit", "(", "[", "{") or (word == "from" and self._is_clause(at)):
                return at
        return -1

    def _is_clause(self, index: int) -> bool:
        """Whether the FROM at `index` starts a clause, and is not part of an expression."""
        *_, opening = -1, *self._outside_brackets(index, -1)
        is_argument = self.word(opening) == "(" and self.word(opening - 1) in _WITH_FROM
        return not is_argument and self.word(index - 1) != "distinct"

    def _outside_brackets(self, index: int, step: int) -> Iterator[int]:
        """Yield the indexes beside `index` at its depth, up to and with the bracket that encloses it."""
        depth = 0
        for at in range(index + step, len(self.tokens) if step > 0 else -1, step):
            change = _DEPTHS.get(self.word(at), 0) * step
            if depth == 0 and change <= 0:
                yield at
            if (depth := depth + change) < 0:
                return

    def _ends_a_key(self, index: int, owner: str) -> bool:
        at = index + 1
        while self.word(at) == ")":
            at += 1
        is_closed = at > index + 1 and (owner == "distinct on" or self._closes_more(index, at))
        return is_closed or self.word(at).split()[0] in _AFTER_A_KEY

    def _closes_more(self, index: int, stop: int) -> bool:
        """Whether more parentheses close after the token at `index`, up to `stop`, than open just before it."""
        at = index - 1
        while self.word(at) in ("(", "+", "-"):
            at -= 1
        return stop - index - 1 > sum(self.word(before) == "(" for before in range(at, index))

    def replaced(self, constants: dict[int, str]) -> str:
        """Return the SQL with `constants`. A column that has one is named as it was written, and not by the value."""
        texts = dict(constants)
        for item in self._select_items():
            if not constants.keys().isdisjoint(item) and (name := self._name_for(item, constants)):
                texts[item[-1]] = f"{texts.get(item[-1], self.tokens[item[-1]].text)} AS {name}"
        return replaced(self.sql, {self.tokens[index]: texts[index] for index in sorted(texts)})

    def _select_items(self) -> Iterator[range]:
        for select in (index for index in range(len(self.tokens)) if self.word(index) == "select"):
            start = select + 1 + (self.word(select + 1) in ("distinct", "all"))
            if self.word(start) == "on":
                start = next(self._outside_brackets(start, 1), len(self.tokens))
            for at in (*self._outside_brackets(start - 1, 1), len(self.tokens)):
                word = self.word(at).split()[0]
                if word in (",", ")") or (word in _AFTER_A_LIST and self.word(at - 1) not in ("distinct", "within")):
                    yield range(start, at)
                    start = at + 1
                    if word != ",":
                        break

    def _name_for(self, item: range, constants: dict[int, str]) -> str | None:
        """Return the alias for an item of a SELECT. None if it has one, or if the database names it."""
        if len(item) == 1:
            name = self.tokens[item[0]].text[1:]
            return f"`{name}`" if self.dialect == "mysql" else tidy_name(name)
        if self.dialect != "duckdb":
            return None
        try:
            select = Syntax(with_names_quoted(f"SELECT {self._cut(item, constants)}"))
            node = select.only_clause("select_list")["select_list"][0]
        except Unparsable:
            # Whoever reads the whole text reports it, with its line.
            return None
        if node.get("alias") or any(part.get("class") == "STAR" for part in walk(node, own_children)):
            return None
        return tidy_name(" ".join(self._cut(item, {}).split()))

    def _cut(self, item: range, texts: dict[int, str]) -> str:
        gaps = {index: " " * (self.token(index - 1).end < self.tokens[index].start) for index in item[1:]}
        return "".join(gaps.get(index, "") + texts.get(index, self.tokens[index].text) for index in item)
