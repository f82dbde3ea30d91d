"""Generated pipelines in which join keys pass outer joins, and come from inputs that subqueries filter."""

from tests.differential.pipelines import OPERATORS, Case, Columns, Generator

_OUTER = ["LEFT", "LEFT", "LEFT", "RIGHT", "FULL"]


class KeyedGenerator(Generator):
    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.behind: dict[str, str] = {}
        """By alias, the joint or CTE that it stands for."""

    def make(self) -> Case:
        """Several sources with few filters of their own, as keys pass only from one source to another."""
        for number in range(self.pick([2, 3, 3, 4])):
            self.source(f"{self.prefix}s{number}")
        for number in range(self.pick([1, 1, 2])):
            self.case.sql[f"{self.prefix}j{number}"], self.relations[f"{self.prefix}j{number}"] = self.query(1)
        names = list(self.relations)
        self.case.sinks = dict.fromkeys([names[-1], self.pick(names)] if self.chance(0.15) else [names[-1]])
        return self.case

    def where(self, columns: Columns, share: float = 0.6, word: str = "WHERE") -> str:
        return super().where(columns, share / 3, word)

    def query(self, depth: int) -> tuple[str, Columns]:
        shapes = [self.filled, self.filtered_join] * 3 + [self.filtered_input]
        return self.pick([*shapes, self.cte, self.group] if depth else shapes)(depth)

    def table(self, depth: int, like: str = "") -> tuple[str, Columns]:
        """Mostly a joint that was not read yet; or the one behind the alias `like`."""
        alias = self.fresh("t")
        if depth and self.chance(0.2):
            sql, columns = self.pick([self.plain, self.filtered_input, self.filtered_input, self.query])(depth - 1)
            sql = f"({sql})"
        else:
            unread = [name for name in self.relations if name not in self.behind.values()]
            sql = self.behind[alias] = self.behind.get(like) or self.pick(unread or self.relations)
            columns = self.relations[sql]
        return f"{sql} AS {alias}", {f"{alias}.{name}": family for name, family in columns.items()}

    def comparison(self, left: Columns, right: Columns) -> str:
        """An equality, or one of its kin that a NULL may pass."""
        equality = self.equality(left, right)
        a, _, b = equality.partition(" = ")
        kin = [f"{a} IS NOT DISTINCT FROM {b}", f"coalesce({a}, {b}) = {b}", f"({equality} OR {a} IS NULL)"]
        return self.pick([*kin, f"{a} <= {b}"]) if b and self.chance(0.3) else equality

    def filled(self, depth: int) -> tuple[str, Columns]:
        """An outer join, and then a test of one of its sides."""
        (left, ours), (right, theirs), (third, others) = (self.table(depth) for _ in range(3))
        on = f"{self.equality(ours, theirs)}{self.where(ours | theirs, 0.8, 'AND')}"
        sql, columns = f"{left} {self.pick(_OUTER)} JOIN {right} ON {on}", ours | theirs
        if self.chance(0.1):
            sql = f"{left} LEFT JOIN LATERAL (FROM {right} WHERE {on}) AS {right.rpartition(' ')[2]} ON true"
        side = self.pick([theirs, theirs, ours])
        test, kind = self.comparison(side, others), self.pick(["", "SEMI", "ANTI", *_OUTER[2:]])
        tail, added = self.pick(
            [
                (f", {third} WHERE {test}", others),
                (f" {kind} JOIN {third} ON {test}{self.where(others, 1, 'WHERE') * (kind in _OUTER)}", {}),
                (f" WHERE {self.comparison(side, columns)}", {}),
                (f" WHERE {self.by_subquery(side)}", {}),
                (f" WHERE {self.predicate(side)}", {}),
            ]
        )
        listed, outputs = self.select(columns | added)
        return f"SELECT {listed} FROM {sql}{tail}", outputs

    def by_subquery(self, columns: Columns) -> str:
        """A test of these columns against a subquery."""
        table, theirs = self.table(0, next(iter(columns)).partition(".")[0] * self.chance(0.6))
        equality, no = self.equality(columns, theirs), self.pick(["", "", "NOT "])
        outer, _, inner = equality.partition(" = ")
        rows, matches = f"FROM {table}{self.where(theirs, 1.5)}", f"FROM {table} WHERE {equality}"
        tests = [f"{no}EXISTS ({matches})", f"(SELECT count(*) {matches}) {self.pick(OPERATORS)} 2"]
        if inner:
            # Without its table, a name may mean a column of the subquery.
            outer = outer.partition(".")[2] if self.chance(0.1) else outer
            tests += [
                f"{outer} {self.pick(OPERATORS)} (SELECT {self.pick(['min', 'max'])}({inner}) {rows})",
                f"{outer} = (SELECT {inner} {rows} ORDER BY 1 LIMIT 1)",
                f"{outer} {no}IN (SELECT {inner} {rows})",
                f"{outer} {no}IN (SELECT {inner} {rows} GROUP BY 1 HAVING count(*) > 2)",
            ]
        test = self.pick(tests)
        return f"({test} OR {self.predicate(columns, 0)})" if self.chance(0.15) else test

    def filtered_input(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        bare = {name.partition(".")[2]: family for name, family in columns.items()}
        return f"SELECT * FROM {table} WHERE {self.by_subquery(columns)}{self.where(columns, 1, 'AND')}", bare

    def filtered_join(self, depth: int) -> tuple[str, Columns]:
        """A join, one of whose inputs a subquery filters. A further outer join may fill that input with NULLs."""
        (left, ours), (right, theirs), (third, others) = (self.table(depth) for _ in range(3))
        kind = self.pick(["", "", "", "", "SEMI", "ANTI", *_OUTER[1:]])
        columns = ours if kind in ("SEMI", "ANTI") else ours | theirs
        sql, in_on = f"{left} {kind} JOIN {right} ON {self.equality(ours, theirs)}", self.chance(0.25)
        test = self.by_subquery(self.pick([ours, ours, ours, columns]))
        sql += f" AND {test}" * in_on
        if self.chance(0.25):
            sql += f" {self.pick(['', *_OUTER[2:]])} JOIN {third} ON {self.equality(columns, others)}"
            columns = columns | others
        listed, outputs = self.select(columns)
        return f"SELECT {listed} FROM {sql} WHERE {'true' if in_on else test}{self.where(columns, 1, 'AND')}", outputs
