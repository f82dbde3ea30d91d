"""Random pipelines that mostly pick rows and columns of one source, which is where rows can stay undecoded."""

from tests.differential.pipelines import Columns, Generator


class SelectionGenerator(Generator):
    def make(self):
        self.source(f"{self.prefix}s")
        for number in range(self.pick([0, 1, 1, 2])):
            self.case.sql[f"{self.prefix}j{number}"], self.relations[f"{self.prefix}j{number}"] = self.query(1)
        self.case.sinks[list(self.relations)[-1]] = self.pick([None, None, None, 1, 3])
        return self.case

    def computed(self, c: str, family: str) -> tuple[str, str]:
        return super().computed(c, family) if self.chance(0.1) else (c, family)

    def query(self, depth: int) -> tuple[str, Columns]:
        table, columns = self.table(depth)
        listed, outputs = self.select(columns)
        used = {name: family for name, family in columns.items() if f"{name} AS" in listed}
        return f"SELECT {listed} FROM {table}{self.where(used or columns)}", outputs
