"""The pipeline of a random history, and the rows that the database says it gives."""

from dataclasses import dataclass, replace
from random import Random

from tests.mirrors.changing_table import ChangingTable
from tests.mirrors.targets import Table

# Each means the same in DuckDB, PostgreSQL and MySQL.
PUSHED = ("n > 25", "n IS NULL OR n < 70", "s IS NOT NULL", "g IN (0, 1, 3)")
LOCAL = ("n % 3 <> 0", "coalesce(n, 0) + coalesce(g, 9) < 75")
SHAPES = {
    "plain": "SELECT * FROM t",
    "unnest": "SELECT * EXCLUDE (labels), unnest(string_split(labels, ',')) AS label FROM t",
    "distinct": "SELECT DISTINCT * FROM t",
}


@dataclass(frozen=True)
class Declaration:
    """What the project's files say."""

    pushed: str | None = None
    local: str | None = None
    left_out: frozenset[str] = frozenset()
    computed: str | None = None
    renames_key: bool = False
    shape: str = "plain"
    key: str = "default"
    """`default`; `own`, the table's key; `group`, which many rows share; or `both` of those."""
    marks: bool = False
    chunk_rows: int | None = None
    changes: str | None = None

    def edited(self, random: Random, table: ChangingTable) -> "Declaration":
        choices = {
            "pushed": (None, *PUSHED),
            "local": (None, *LOCAL),
            "left_out": [frozenset(random.sample(["s", "n", "id", *table.extras], size)) for size in (0, 1, 1, 2)],
            "computed": (None, "n * 2", "n + g"),
            "renames_key": (False, True),
            "shape": ("plain", "plain", "unnest", "unnest", "distinct"),
            "key": ("default", "own", "own", "group", "both"),
            "marks": (False, True, True),
            "chunk_rows": (None, 15, 25),
        }
        name = random.choice(list(choices))
        return replace(self, **{name: random.choice(choices[name])})

    def columns(self, table: ChangingTable) -> dict[str, str]:
        """The expression of each column of the source joint."""
        kept = {self._name(name): name for name in table.kinds if name not in self.left_out}
        return kept | ({"computed": self.computed} if self.computed else {})

    def own_key(self, table: ChangingTable) -> tuple[str, ...]:
        return () if "id" in self.left_out else tuple(map(self._name, table.key))

    def key_columns(self, table: ChangingTable) -> tuple[str, ...]:
        own = self.own_key(table)
        return {"default": (), "own": own, "group": ("g",), "both": ("g", *own)}[self.key]

    def has_unique_key(self, table: ChangingTable) -> bool:
        return table.has_primary_key and "id" not in self.left_out and self.shape != "unnest" and self.key != "group"

    def source_keys(self, table: ChangingTable) -> dict[str, object]:
        columns = self.columns(table)
        keys = {"filter": self._filter} if self._filter else {}
        if self.changes:
            keys["changes"] = self.changes
        if list(columns) != list(table.kinds):
            keys["columns"] = [name if name == sql else {name: sql} for name, sql in columns.items()]
        return keys

    def answer(self, table: ChangingTable) -> Table:
        outputs = ", ".join(f"{sql} AS {name}" for name, sql in self.columns(table).items())
        found = table.query(f"SELECT {outputs} FROM t WHERE {self._filter or 'true'}")
        if self.shape == "unnest":
            others = [name for name in found.columns if name != "labels"]
            rows = found.values([*others, "labels"])
            labelled = ((*row[:-1], label) for row in rows if row[-1] for label in row[-1].split(","))
            return Table((*others, "label"), tuple(labelled))
        # MySQL's own DISTINCT would go by the collation.
        return Table(found.columns, tuple(set(found.rows))) if self.shape == "distinct" else found

    @property
    def _filter(self) -> str:
        return " AND ".join(f"({part})" for part in (self.pushed, self.local) if part)

    def _name(self, column: str) -> str:
        return "k" if column == "id" and self.renames_key else column
