"""What names mean at one place in a query, by DuckDB's rules."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from sqlglot import exp

from headrace.spark.sql.values import Oracle, Refused, SparkQuery, Value


@dataclass(frozen=True)
class BoundColumn:
    """A column of FROM: its table and name in DuckDB, and its value in Spark."""

    table: str
    name: str
    value: Value


@dataclass
class Translation:
    """What all parts of one query share."""

    oracle: Oracle
    query: "Callable[[exp.Expr, SparkScope], SparkQuery]"
    spellings: Mapping[str, set[str]]
    """Each folded name, and the ways in which the query and its tables write it."""
    ctes: list[str] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=count)

    def fresh(self, prefix: str = "v") -> str:
        """Return a new name. No two columns share one, so Spark's rules for names never come into play."""
        return f"{prefix}{next(self._numbers)}"


@dataclass
class Layer:
    """Expressions that one step computes for the steps above it: keys of groups, aggregates or windows."""

    names: dict[str, str] = field(default_factory=dict)

    def add(self, translation: Translation, sql: str, kind: str) -> Value:
        if sql not in self.names:
            self.names[sql] = translation.fresh()
        return Value(kind, self.names[sql])

    def items(self) -> list[str]:
        return [f"{sql} AS {name}" for sql, name in self.names.items()]


@dataclass
class Groups:
    """What a GROUP BY computes. `flags` are the calls of `grouping`, each for one key."""

    keys: Layer = field(default_factory=Layer)
    aggregates: Layer = field(default_factory=Layer)
    flags: Layer = field(default_factory=Layer)


@dataclass
class Correlation:
    """The link from a subquery to the query around it. `refusal` is set where Spark cannot follow it."""

    scope: "SparkScope"
    uses: int = 0
    refusal: str = ""


@dataclass(frozen=True)
class SparkScope:
    """The tables, columns and aliases that are in sight at one place in a query that is being translated."""

    translation: Translation
    relations: Mapping[str, SparkQuery]
    outer: Correlation | None = None
    columns: tuple[BoundColumn, ...] = ()
    """What a name with a table can mean."""
    star: tuple[BoundColumn, ...] = ()
    """What `*` gives and bare names can mean: a column of USING is there once."""
    aliases: Mapping[str, exp.Expr] = field(default_factory=dict)
    aliases_first: bool = False
    """In HAVING, an alias wins over a column that is no key."""
    groups: Groups | None = None
    """Set above GROUP BY, where only keys and aggregates exist."""
    windows: Layer | None = None
    named_windows: Mapping[str, exp.Expr] = field(default_factory=dict)
    is_sorted: bool = False

    @property
    def oracle(self) -> Oracle:
        return self.translation.oracle

    @property
    def outer_uses(self) -> int:
        return self.outer.uses if self.outer else 0

    def own(self, table: str, name: str) -> Value | None:
        found = [c for c in (self.columns if table else self.star) if c.name == name and table in ("", c.table)]
        if len(found) > 1:
            raise Refused(f"the ambiguous name {name}")
        return found[0].value if found else None

    def inherited(self, table: str, name: str) -> Value:
        link, depth = self.outer, 0
        while link:
            link.uses += 1
            if found := link.scope.own(table, name):
                if link.refusal or depth:
                    raise Refused(link.refusal or f"the column {name} of a query two levels out")
                return link.scope.grouped(found, name)
            if not table and name in link.scope.aliases:
                raise Refused(f"the alias {name} inside a subquery")
            link, depth = link.scope.outer, depth + 1
        raise Refused(f"{'.'.join(filter(None, (table, name)))}, which is not a plain column")

    def key(self, value: Value) -> Value | None:
        name = self.groups and self.groups.keys.names.get(value.sql)
        return Value(value.kind, name) if name else None

    def grouped(self, value: Value, name: str) -> Value:
        found = self.key(value) if self.groups else value
        if found is None:
            raise Refused(f"the column {name} outside GROUP BY")
        return found

    def inside(self, link: Correlation) -> "SparkScope":
        return SparkScope(self.translation, self.relations, link)

    def require_unsorted(self, what: str) -> None:
        if self.is_sorted:
            raise Refused(f"{what} that takes its order from a subquery")


def resolved(column: BoundColumn) -> exp.Expr:
    """A node for a column that is already found, such as one of `*`."""
    node = exp.Placeholder()
    node.meta["column"] = column
    return node
