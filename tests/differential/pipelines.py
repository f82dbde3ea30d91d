"""Random source declarations and graphs of SQL joints. Each has one right answer, but for a final unordered limit."""

import re
from dataclasses import dataclass, field
from random import Random

from tests.differential.tables import COLUMNS, CONSTANTS

Columns = dict[str, str]
"""SQL for a column, and the family of its type."""

BASE: Columns = {"id": "int"} | {name: family for name, (family, _, _) in COLUMNS.items()}
_BASE_NAME = re.compile(rf"\b({'|'.join(BASE)})\b")
OPERATORS = ["=", "=", "<>", "<", "<=", ">", ">="]


@dataclass
class Case:
    sources: dict[str, dict] = field(default_factory=dict)
    """The keys of each source joint, less its catalog."""
    sql: dict[str, str] = field(default_factory=dict)
    """Every joint as plain DuckDB SQL, in order."""
    sinks: dict[str, int | None] = field(default_factory=dict)
    """Joints to write, and a limit to put on them with no order."""


class Generator:
    renaming = 0.2
    """The share of outputs that get a new name."""

    def __init__(self, random: Random, tables: list[str], prefix: str) -> None:
        self.prefix = prefix
        self.random = random
        self.tables = tables
        self.case = Case()
        self.relations: dict[str, Columns] = {}
        self.count = 0

    def make(self) -> Case:
        for number in range(self.pick([1, 1, 2, 2, 3])):
            self.source(f"{self.prefix}s{number}")
        for number in range(self.pick([0, 1, 1, 1, 1, 2, 2, 3, 4])):
            self.case.sql[f"{self.prefix}j{number}"], self.relations[f"{self.prefix}j{number}"] = self.query(2)
        names = list(self.relations)
        for name in [names[-1], self.pick(names)] if self.chance(0.25) else [names[-1]]:
            self.case.sinks[name] = self.pick([1, 3]) if self.chance(0.12) else None
        return self.case

    def pick(self, choices):
        return self.random.choice(list(choices))

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def some(self, columns, most: int) -> list[str]:
        return self.random.sample(list(columns), self.random.randint(1, min(most, len(columns))))

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def new_name(self) -> str:
        """New names are drawn from the old ones, so that outputs hide and swap inputs."""
        return self.pick(BASE)

    def column(self, columns: Columns) -> str:
        """Favours small integers, on which joins and groups meet."""
        keys = [name for name, family in columns.items() if family == "int"]
        return self.pick(keys if keys and self.chance(0.45) else columns)

    def predicate(self, columns: Columns, depth: int = 2) -> str:
        roll = self.random.random()
        if depth and roll < 0.3:
            word = self.pick(["AND", "OR", "OR"])
            return f"({self.predicate(columns, depth - 1)} {word} {self.predicate(columns, depth - 1)})"
        if depth and roll < 0.38:
            return f"NOT ({self.predicate(columns, depth - 1)})"
        return self.test(self.column(columns), columns)

    def test(self, c: str, columns: Columns) -> str:
        family = columns[c]
        a, b = self.pick(CONSTANTS[family]), self.pick(CONSTANTS[family])
        op, no = self.pick(OPERATORS), self.pick(["", "", "NOT "])
        twin = self.pick(name for name in columns if columns[name] == family)
        tests = [f"{c} {op} {a}"] * 5 + [f"{a} {op} {c}", f"{c} {no}IN ({a}, {b})", f"{c} {no}BETWEEN {a} AND {b}"]
        tests += [f"{c} IS {no}NULL", f"{c} IS NULL", f"{c} IS {no}DISTINCT FROM {a}", f"{c} {op} {twin}"]
        tests += [f"coalesce({c}, {twin}) {op} {a}"]
        if family == "text":
            pattern = self.pick(["a%", "%a%", "a_", "a\\_%", "_", "%", "A%", "x_y"])
            tests += [f"{c} {no}LIKE '{pattern}'"] * 2 + [f"upper({c}) = 'A'", f"starts_with({c}, {a})"]
            tests += [f"contains({c}, {a})", f"{c} ILIKE 'a%'"]
        if family == "time":
            unit = self.pick(["year", "quarter", "month", "week", "day"])
            tests += [f"year({c}) {op} 2025", f"CAST({c} AS DATE) {op} {a}", f"date_trunc('{unit}', {c}) {op} {a}"]
            tests += [f"extract(year FROM {c}) {no}IN (2024, 2026)", f"{c}::DATE {no}BETWEEN {a} AND {b}"]
        if family == "bool":
            tests += [c, f"NOT {c}", f"{c} IS {no}TRUE", f"{c} IS {no}FALSE"]
        if family == "int":
            tests += [f"{c} / 2 > 1", f"{c} {op} {self.pick('0123')}", f"{c} {op} {self.pick('0123')}"]
        return self.pick(tests)

    def where(self, columns: Columns, share: float = 0.6, word: str = "WHERE") -> str:
        parts = [self.predicate(columns) for _ in range(self.pick([1, 1, 1, 2]))]
        return f" {word} {' AND '.join(parts)}" if self.chance(share) else ""

    def computed(self, c: str, family: str) -> tuple[str, str]:
        choices = {
            "int": [(f"{c} + 1", "int"), (f"coalesce({c}, 0)", "int"), (f"CAST({c} AS VARCHAR)", "text")],
            "text": [(f"lower({c})", "text"), (f"length({c})", "int")],
            "time": [(f"CAST({c} AS DATE)", "time"), (f"year({c}) ", "year"), (f"date_trunc('month', {c})", "time")],
            "decimal": [(f"{c} * 100", "decimal")],
        }
        sql, result = self.pick([*choices.get(family, []), (f"{c} IS NULL", "bool")])
        return (f"{sql} - 2024", "int") if result == "year" else (sql, result)

    def items(self, columns: Columns, most: int = 5) -> tuple[list[tuple[str, str]], Columns]:
        items, outputs = [], {}
        for c in dict.fromkeys([self.column(columns), *self.some(columns, most)]):
            sql, family = self.computed(c, columns[c]) if self.chance(0.2) else (c, columns[c])
            name = self.new_name() if self.chance(self.renaming) else c.rpartition(".")[2]
            name = self.fresh("c") if name in outputs else name
            items.append((name, sql))
            outputs[name] = family
        return items, outputs

    def select(self, columns: Columns) -> tuple[str, Columns]:
        items, outputs = self.items(columns)
        return ", ".join(f"{sql} AS {name}" for name, sql in items), outputs

    def ordered_limit(self, outputs: Columns) -> str:
        names = self.random.sample(list(outputs), len(outputs))
        keys = ", ".join(name + self.pick(["", " DESC", " NULLS FIRST", " DESC NULLS FIRST"]) for name in names)
        return f" ORDER BY {keys} LIMIT {self.pick([1, 3, 3, 5, 8])}"

    def source(self, name: str) -> None:
        table = self.pick(self.tables)
        items, outputs = self.items(BASE, 8) if self.chance(0.55) else ([], BASE)
        # `__self.` keeps a name on the table's column, where the oracle's SQL has it too.
        own = [(out, _BASE_NAME.sub(r"__self.\1", sql)) for out, sql in items]
        where = self.where(BASE, 0.8)
        distinct = "DISTINCT " if self.chance(0.1) else ""
        tail = self.ordered_limit(outputs) if self.chance(0.1) else ""
        listed = ", ".join(f"{sql} AS {out}" for out, sql in own) or "*"
        self.case.sql[name] = f"SELECT {distinct}{listed} FROM {table} AS __self{where}{tail}"
        if distinct or tail or self.chance(0.3):
            keys = {"sql": f"SELECT {distinct}{listed} FROM __self{where}{tail}"}
        else:
            keys = {"columns": [{out.strip('"'): sql} for out, sql in own] or None}
            keys |= {"filter": where.removeprefix(" WHERE ")} if where else {}
        self.case.sources[name] = {"table": table, **keys}
        self.relations[name] = outputs

    def table(self, depth: int) -> tuple[str, Columns]:
        """An entry of FROM, and its columns under its alias."""
        alias = self.fresh("t")
        if depth and self.chance(0.25):
            sql, columns = self.query(depth - 1)
            sql = f"({sql})"
        else:
            names = list(self.relations)
            sql = names[-1] if self.chance(0.55) else self.pick(names)
            columns = self.relations[sql]
        return f"{sql} AS {alias}", {f"{alias}.{name}": family for name, family in columns.items()}

    def query(self, depth: int) -> tuple[str, Columns]:
        shapes = [self.plain] * 4 + [self.join] * 5 + [self.group, self.window, self.union, self.subquery] * 2
        return self.pick([*shapes, self.cte, self.unusual, *[self.above] * 8] if depth else shapes)(depth)

    def plain(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        bare = {name.partition(".")[2]: family for name, family in columns.items()}
        listed, outputs = self.select(columns) if self.chance(0.7) else ("*", bare)
        distinct = "DISTINCT " if self.chance(0.2) else ""
        tail = self.ordered_limit(outputs) + self.pick(["", "", " OFFSET 2"]) if self.chance(0.25) else ""
        return f"SELECT {distinct}{listed} FROM {table}{self.where(self.pick([columns, bare]), 0.8)}{tail}", outputs

    def above(self, depth: int) -> tuple[str, Columns]:
        """A filter right above a step that chooses or counts rows, where pushing it is most often wrong."""
        sql, columns = self.pick([self.window, self.counted, self.group, self.limited, self.outer])(0)
        numbers = [name for name, family in columns.items() if family == "int"]
        halving = numbers and f"{self.pick(numbers)} {self.pick(['<', '>=', '<>'])} {self.pick('123')}"
        test = halving if halving and self.chance(0.7) else self.test(self.column(columns), columns)
        return f"SELECT * FROM ({sql}) WHERE {test}", columns

    def counted(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        bare, name = {name.partition(".")[2]: family for name, family in columns.items()}, self.fresh("c")
        return f"SELECT *, count(*) OVER (PARTITION BY {self.pick(columns)}) / 1 AS {name} FROM {table}", bare | {
            name: "float"
        }

    def limited(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        bare = {name.partition(".")[2]: family for name, family in columns.items()}
        return f"SELECT * FROM {table}{self.ordered_limit(bare)}", bare

    def outer(self, depth: int) -> tuple[str, Columns]:
        (left, ours), (right, theirs) = self.table(depth), self.table(depth)
        listed, outputs = self.select(ours | theirs)
        on = f"{self.equality(ours, theirs)} AND {self.predicate(self.pick([ours, theirs]), 0)}"
        return f"SELECT {listed} FROM {left} {self.pick(['LEFT', 'RIGHT', 'FULL'])} JOIN {right} ON {on}", outputs

    def equality(self, left: Columns, right: Columns) -> str:
        pairs = [(a, b) for a in left for b in right if left[a] == right[b]]
        keys = [(a, b) for a, b in pairs if left[a] == "int"]
        mixed = [(a, b) for a in left for b in right if left[a] == "int" and b.endswith(".code")]
        if mixed and self.chance(0.1):
            return " = ".join(self.pick(mixed))
        return " = ".join(self.pick(keys if keys and self.chance(0.7) else pairs)) if pairs else "true"

    def join(self, depth: int) -> tuple[str, Columns]:
        sql, columns = self.table(depth)
        chain, conditions = dict(columns), []
        for _ in range(self.pick([1, 1, 1, 2])):
            table, added = self.table(depth)
            kind = self.pick(["", "", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI", ","])
            shared = [
                name
                for name, family in added.items()
                if family == "int" and [chain[c] for c in chain if c.endswith(name[name.index(".") :])] == ["int"]
            ]
            if kind == ",":
                conditions.append(self.equality(columns, added))
                sql, chain = f"{sql}, {table}", {}
            elif shared and self.chance(0.2):
                sql += f" {kind} JOIN {table} USING ({self.pick(shared).partition('.')[2]})"
            else:
                sql += f" {kind} JOIN {table} ON {self.equality(chain, added)}{self.where(chain | added, 0.4, 'AND')}"
            if kind not in ("SEMI", "ANTI"):
                columns, chain = columns | added, chain | added
        listed, outputs = self.select(columns)
        conditions += [self.predicate(columns) for _ in range(self.pick([0, 1, 1, 2]))]
        return f"SELECT {listed} FROM {sql}{' WHERE ' * bool(conditions)}{' AND '.join(conditions)}", outputs

    def group(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        items, outputs = self.items(columns, 1)
        keys = ", ".join(sql for _, sql in items)
        by = self.pick([keys, keys, "ALL", f"ROLLUP ({keys})", ", ".join(str(i + 1) for i in range(len(items)))])
        value, total, most = self.column(columns), self.fresh("c"), self.fresh("c")
        listed = "".join(f"{sql} AS {name}, " for name, sql in items) + f"count(*) AS {total}, max({value}) AS {most}"
        plain = {sql: columns[sql] for _, sql in items if sql in columns}
        having = self.where(plain | {"count(*)": "int"}, 0.3, "HAVING")
        outputs |= {total: "int", most: columns[value]}
        return f"SELECT {listed} FROM {table}{self.where(columns, 0.3)} GROUP BY {by}{having}", outputs

    def window(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        listed, outputs = self.select(columns)
        key, name = self.column(columns), self.fresh("c")
        listed, outputs = f"{listed}, {key} AS {name}", outputs | {name: columns[key]}
        order = ", ".join(self.random.sample(list(columns), len(columns)))
        if self.chance(0.25):
            return f"SELECT DISTINCT ON ({key}) {listed} FROM {table} ORDER BY {key}, {order}", outputs
        if self.chance(0.4):
            first = f"row_number() OVER (PARTITION BY {key} ORDER BY {order}) = 1{self.where(columns, 0.3, 'AND')}"
            return f"SELECT {listed} FROM {table}{self.where(columns, 0.3)} QUALIFY {first}", outputs
        counted = self.fresh("c")
        over = self.pick([f"(PARTITION BY {key})", f"(PARTITION BY {key} ORDER BY {self.column(columns)})", "()", "w"])
        named = f" WINDOW w AS (PARTITION BY {key})" if over == "w" else ""
        return f"SELECT {listed}, count(*) OVER {over} AS {counted} FROM {table}{named}", outputs | {counted: "int"}

    def union(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        other, theirs = self.table(depth)
        listed, outputs = self.select(columns)
        picks = []
        for name, family in outputs.items():
            alike = [c for c in theirs if theirs[c] == family]
            texts = [c for c in theirs if c.endswith(".code") and theirs[c] == "text"]
            if family == "int" and texts and self.chance(0.25):
                picks.append(self.pick(texts))
                outputs[name] = "text"
            else:
                picks.append(self.pick(alike) if alike and self.chance(0.9) else "NULL")
        operator = self.pick(["UNION ALL"] * 4 + ["UNION", "EXCEPT", "INTERSECT", "EXCEPT ALL", "UNION ALL BY NAME"])
        second = [f"{pick} AS {name}" for pick, name in zip(picks, outputs, strict=True)]
        second = second[::-1][: self.pick([1, 9])] if "NAME" in operator else second
        sql = (
            f"SELECT {listed} FROM {table}{self.where(columns, 0.3)} {operator} SELECT {', '.join(second)} FROM {other}"
        )
        return sql + (self.ordered_limit(outputs) if self.chance(0.15) else ""), outputs

    def subquery(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        other, theirs = self.table(depth)
        listed, outputs = self.select(columns)
        equality, no = self.equality(columns, theirs), self.pick(["", "", "NOT "])
        outer, _, inner = equality.partition(" = ")
        correlated = f"FROM {other} WHERE {equality}{self.where(columns | theirs, 0.5, 'AND')}"
        tests = [f"{no}EXISTS (SELECT 1 {correlated})", f"(SELECT count(*) {correlated}) {self.pick(OPERATORS)} 1"]
        tests += [f"{outer} {no}IN (SELECT {inner} FROM {other}{self.where(theirs)})"] * 2 * bool(inner)
        if self.chance(0.2):
            name, value = self.fresh("c"), self.column(columns | theirs)
            lateral = f"LEFT JOIN LATERAL (SELECT {value} AS {name} {correlated}) AS l ON true"
            return f"SELECT {listed}, {name} FROM {table} {lateral}", outputs | {name: (columns | theirs)[value]}
        return f"SELECT {listed} FROM {table} WHERE {self.pick(tests)}{self.where(columns, 0.4, 'AND')}", outputs

    def cte(self, depth: int) -> tuple[str, Columns]:
        """The CTE may take the name of a joint, and so hide it."""
        sql, columns = self.query(depth - 1)
        outside = self.relations
        name = self.pick([self.fresh("w"), self.pick(outside)])
        self.relations = {key: value for key, value in outside.items() if key != name} | {name: columns}
        body, outputs = self.query(0)
        self.relations = outside
        return f"WITH {name} AS {self.pick(['', 'MATERIALIZED '])}({sql}) {body}", outputs

    def unusual(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(0)
        alias = next(iter(columns)).partition(".")[0]
        bare = {name.partition(".")[2]: family for name, family in columns.items()}
        c, name = self.column(bare), self.fresh("c")
        sql, family = self.computed(c, bare[c])
        first, where = next(iter(bare)), self.where(bare)
        return self.pick(
            [
                (f"SELECT #1 AS {name} FROM {table}{where}", {name: bare[first]}),
                (f"SELECT COLUMNS('^{c}$') FROM {table}{where}", {c: bare[c]}),
                (
                    f"SELECT {c}, CAST({alias} AS VARCHAR) LIKE '%NULL%' AS {name} FROM {table}",
                    {c: bare[c], name: "bool"},
                ),
                (f"SELECT * REPLACE ({sql} AS {c}) FROM {table}{where}", bare | {c: family}),
                (
                    f"SELECT {c} AS {name}, {name} IS NULL AS f FROM {table}{self.where({name: bare[c]})}",
                    {name: bare[c], "f": "bool"},
                ),
                (f"SELECT {c}, unnest([1, 2]) AS {name} FROM {table}{where}", {c: bare[c], name: "int"}),
                (f"SELECT {c}, u.{name} FROM {table}, range(2) AS u({name}){where}", {c: bare[c], name: "int"}),
                (f"SELECT count(*) AS {name} FROM {table}{where}", {name: "int"}),
                (f"SELECT {name} FROM {table}({name}){self.where({name: bare[first]})}", {name: bare[first]}),
            ]
        )
