"""Generated pipelines in the SQL that is easiest to misread.

Columns and tables are named after DuckDB's keywords, types and functions, and the queries have unary signs, positions,
lambdas and lists of aliases.
"""

from functools import cache

import duckdb

from tests.differential.pipelines import BASE, OPERATORS, Columns, Generator
from tests.differential.tables import CONSTANTS

_WORDS = (
    "SELECT keyword_name FROM duckdb_keywords()",
    "SELECT type_name FROM duckdb_types()",
    "SELECT function_name FROM duckdb_functions()",
    # These call a function, start a constant or qualify a name, unless a column has the name.
    "SELECT unnest(['current_date', 'current_date', 'localtimestamp', 'user', 'interval', 'alias', 'main', 'temp'])",
)


@cache
def vocabularies() -> list[list[str]]:
    """Lists of names, each in quotes only if DuckDB needs them."""
    with duckdb.connect() as connection:

        def spelled(word: str) -> str:
            try:
                connection.extract_statements(f"SELECT {word} + 1 AS {word} FROM t AS {word}({word})")
            except duckdb.ParserException:
                return f'"{word}"'
            return word

        lists = (sorted({word.lower() for (word,) in connection.execute(sql).fetchall()}) for sql in _WORDS)
        return [[spelled(word) for word in words if word.isidentifier() and word not in BASE] for words in lists]


def unqualified(columns: Columns) -> Columns:
    return {name.partition(".")[2]: family for name, family in columns.items()}


class AwkwardGenerator(Generator):
    renaming = 0.5

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.taken: set[str] = set()

    def fresh(self, prefix: str) -> str:
        word = self.pick(self.pick(vocabularies()))
        if word in self.taken or self.chance(0.1 if prefix == "c" else 0.6):
            return super().fresh(prefix)
        self.taken.add(word)
        return word

    def new_name(self) -> str:
        return self.pick(BASE) if self.chance(0.3) else self.fresh("c")

    def computed(self, c: str, family: str) -> tuple[str, str]:
        v = self.pick([self.fresh("v"), c.rpartition(".")[2], c.partition(".")[0]])
        choices = [f"list_transform([{c}], lambda {v}: {v})[1]", f"[{v} FOR {v} IN [{c}] IF true][1]", f"({c})"]
        if family == "int":
            choices += [f"+{c}", f"-{c}", f"- -{c}", f"{c} - 1", f"{c} + 1", f"{c}.abs()", f"{c}::BIGINT * 2"]
        return (self.pick(choices), family) if self.chance(0.7) else super().computed(c, family)

    def test(self, c: str, columns: Columns) -> str:
        """Leaves out parentheses, so that precedence decides."""
        plain, family = super().test(c, columns), columns[c]
        a, op = self.pick(CONSTANTS[family]), self.pick(OPERATORS)
        tests = [
            f"NOT {plain}",
            f"{c} {op} {a} IS {self.pick(['NULL', 'NOT NULL', 'NOT TRUE', 'FALSE'])}",
            f"{c} IS NULL = false",
            f"{c} {op} ({a})",
            f"{c} {op} ANY([{a}])",
            f"{self.computed(c, family)[0]} {op} {a}",
        ]
        if family == "int":
            tests += [f"{c} {op} {self.pick(['+1', '-(-2)', '- 1 + 3', '-2 ^ 2', '1 << 1 + 0', '-1::INT'])}"] * 2
        return self.pick(tests) if self.chance(0.35) else plain

    def ordered_limit(self, outputs: Columns) -> str:
        positions = self.random.sample(range(1, len(outputs) + 1), len(outputs))
        keys = ", ".join(self.pick(["{}", "{} DESC", "({})"]).format(position) for position in positions)
        return (
            f" ORDER BY {self.pick([keys, keys, 'ALL'])} LIMIT 3"
            if self.chance(0.5)
            else super().ordered_limit(outputs)
        )

    def table(self, depth: int) -> tuple[str, Columns]:
        sql, columns = super().table(depth)
        if self.chance(0.7):
            return sql, columns
        alias, names = sql.rpartition(" ")[2], list(unqualified(columns))
        count = self.random.randint(1, len(names))
        names[:count] = (
            self.random.sample(names[:count], count) if self.chance(0.4) else [self.fresh("c") for _ in range(count)]
        )
        renamed = {f"{alias}.{name}": family for name, family in zip(names, columns.values(), strict=True)}
        return f"{sql}({', '.join(names[:count])})", renamed

    def query(self, depth: int) -> tuple[str, Columns]:
        shapes = [self.bare_names, self.bare_names, self.signed_order, self.positions, self.aliases]
        return self.pick(shapes)(depth) if self.chance(0.5) else super().query(depth)

    def bare_names(self, depth: int) -> tuple[str, Columns]:
        """A name stands alone before a subscript, an operator or a method, or beside a comparison."""
        table, columns = self.table(depth)
        times = [name for name, family in columns.items() if family == "time"]
        first = self.pick(times) if times and self.chance(0.4) else self.column(columns)
        family = columns[first]
        second = self.pick(name for name in columns if columns[name] == family)
        a, b, packed, result = (self.fresh("c") for _ in range(4))
        inner = f"(SELECT {first} AS {a}, {second} AS {b}, [{second}, {first}] AS {packed} FROM {table})"
        value, kind = self.pick([(f"{packed}[1]", family), (f"{packed}[2:][1]", family), self.computed(b, family)])
        where = self.pick([f" WHERE {a} {self.pick(OPERATORS)} {b}", self.where({a: family, b: family}), ""])
        item = self.pick([f"{value} AS {result}", f"{result}: {value}"])
        return f"SELECT {item} FROM {inner}{where}", {result: kind}

    def signed_order(self, depth: int) -> tuple[str, Columns]:
        """With a sign before it, a name in ORDER BY or DISTINCT ON means the column, not the output that hides it."""
        table, qualified = self.table(depth)
        columns = unqualified(qualified)
        numbers = [name for name, family in columns.items() if family == "int"] or list(columns)
        hidden, shown = self.pick(numbers), self.pick(numbers)
        key = self.pick(["+{}", "+{}", "-{}", "({})", "+(+{})", "alias.{}"]).format(hidden)
        rest = f"{shown} AS {hidden} FROM {table}{self.where(columns, 0.2)} ORDER BY {key}, {self.pick(['1', '#1'])}"
        sql = f"SELECT DISTINCT ON ({key}) {rest}" if self.chance(0.25) else f"SELECT {rest} LIMIT {self.pick('123')}"
        return sql, {hidden: columns[shown]}

    def positions(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        first, second = self.column(columns), self.column(columns)
        a, b, total = (self.fresh("c") for _ in range(3))
        by = self.pick(["row(1, 2)", "(1, 2)", "2, -(-1)", "ROLLUP (1, 2)", "1, CUBE (2)", "GROUPING SETS ((1), (2))"])
        grouped = f"SELECT {first} AS {a}, {second} AS {b}, count(*) AS {total} FROM {table} GROUP BY {by}"
        outputs = {a: columns[first], b: columns[second], total: "int"}
        kept = self.pick(outputs)
        shown = self.pick([kept, f"#{list(outputs).index(kept) + 1} AS {kept}"])
        return f"SELECT {shown} FROM ({grouped}){self.where(outputs)}", {kept: outputs[kept]}

    def aliases(self, depth: int) -> tuple[str, Columns]:
        """A bare name may mean a column, an output or a column of the outer query."""
        (table, qualified), (other, theirs) = self.table(depth), self.table(0)
        columns = unqualified(qualified)
        c = self.column(columns)
        name = self.pick([self.fresh("c"), self.pick(n for n in columns if columns[n] == columns[c])])
        named, test = f"SELECT {c} AS {name} FROM {table}", self.test(name, {name: columns[c]})
        return self.pick(
            [
                f"{named} WHERE {test}",
                f"{named} GROUP BY {self.pick([c, '1', 'ALL'])} HAVING {test}",
                f"{named} QUALIFY count(*) OVER (PARTITION BY {self.pick([c, name])}) > 1 AND {test}",
                f"{named} WHERE EXISTS (FROM {other} WHERE {self.equality(unqualified(theirs), columns)})",
                f"SELECT ARRAY(SELECT {c})[1] AS {name} FROM {table}",
                f"WITH {(cte := self.fresh('w'))}({name}) AS (SELECT {c} FROM {table}) FROM {cte} WHERE {test}",
            ]
        ), {name: columns[c]}
