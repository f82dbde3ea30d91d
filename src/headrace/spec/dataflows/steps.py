"""The SELECTs that the transforms of a dataflow become."""

from collections.abc import Callable, Mapping, Sequence

from headrace.classes import dataclass
from headrace.errors import Diagnostics, Place, located
from headrace.spec.model import ColumnRule, Columns, Expand, Text
from headrace.sql.quoting import fold, quote_name, quote_names


@dataclass(frozen=True)
class TransformStep:
    """One SELECT. `clauses` gives its list of outputs and what follows FROM, for the columns of its input."""

    place: Place
    clauses: Callable[[Columns, Diagnostics], tuple[str, str]]
    untyped: tuple[str, str] = ("*", "")
    """The same while those columns are unknown."""

    def over(self, joint: str) -> tuple[Text, Expand]:
        def select(outputs: str, ending: str) -> str:
            return f"SELECT {outputs} FROM {quote_name(joint)}{ending}"

        def expand(columns: Columns, warnings: Diagnostics) -> str:
            with located(self.place):
                return select(*self.clauses(columns, warnings))

        return Text(select(*self.untyped), self.place), expand


def outputs_with(computed: Mapping[str, str], columns: Columns) -> str:
    """Return the input's columns and the `computed` ones. A column of the same name is replaced where it stands."""
    known = set(map(fold, columns))
    items = {name: f"{sql} AS {quote_name(name)}" for name, sql in computed.items()}
    replaced = ", ".join(item for name, item in items.items() if fold(name) in known)
    added = (item for name, item in items.items() if fold(name) not in known)
    return ", ".join([f"* REPLACE ({replaced})" if replaced else "*", *added])


def rule_step(rule: ColumnRule) -> TransformStep:
    return TransformStep(rule.place, lambda columns, _: (outputs_with(rule.compute(columns), columns), ""))


def hash_step(rule: ColumnRule, text_types: Sequence[str], typed: Sequence[str]) -> TransformStep:
    """Return the step of a hash. It takes columns of the `text_types` as text, unless a transform `typed` them."""

    def clauses(columns: Columns, _: Diagnostics) -> tuple[str, str]:
        texts = [name for name, kind in columns.items() if kind in text_types and fold(name) not in map(fold, typed)]
        return outputs_with(rule.compute({**columns, **dict.fromkeys(texts, "VARCHAR")}), columns), ""

    return TransformStep(rule.place, clauses)


def column_step(column: str, sql: str, place: Place) -> TransformStep:
    untyped = outputs_with({column: sql}, {}), ""
    return TransformStep(place, lambda columns, _: (outputs_with({column: sql}, columns), ""), untyped)


def filter_step(condition: str, place: Place) -> TransformStep:
    clauses = "*", f" WHERE {condition}"
    return TransformStep(place, lambda *_: clauses, clauses)


def latest_rows(keys: Sequence[str], order: Sequence[str], *, keeps_ties: bool) -> tuple[str, str]:
    """Return the clauses that keep the latest row of each key. NULL is the earliest."""
    ordering = ", ".join(f"{quote_name(column)} DESC" for column in order)
    over = f"PARTITION BY {quote_names(keys)}" + (f" ORDER BY {ordering}" if order else "")
    return "*", f" QUALIFY {'rank' if keeps_ties else 'row_number'}() OVER ({over}) = 1"
