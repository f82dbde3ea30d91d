"""GROUP BY, with ROLLUP, CUBE and GROUPING SETS."""

from itertools import combinations, product

from sqlglot import exp

from headrace.spark.sql.casts import comparable
from headrace.spark.sql.expressions import value
from headrace.spark.sql.literals import null
from headrace.spark.sql.outputs import SelectItem
from headrace.spark.sql.parsing import only, unwrap
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.scope import Groups, SparkScope
from headrace.spark.sql.summaries import summarises

Keys = tuple[str, ...]


class Grouping:
    """The GROUP BY of one SELECT: its keys and grouping sets."""

    def __init__(self, node: exp.Expr | None, outputs: list[SelectItem], scope: SparkScope) -> None:
        self.groups, self._outputs, self._scope = Groups(), outputs, scope
        self._kinds: dict[str, str] = {}
        uses = scope.outer_uses
        self._sets: list[Keys] = self._read(node) if node else [()]
        if scope.outer_uses > uses:
            raise Refused("GROUP BY a column of an outer query")

    @property
    def has_sets(self) -> bool:
        return len(self._sets) > 1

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
