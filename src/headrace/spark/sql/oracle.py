"""Asks DuckDB for the type of every expression and the value of every constant."""

from collections.abc import Callable, Sequence
from functools import cache

from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.values import Value


class Oracle:
    """DuckDB's answers about types and constants, cached. Where it has none, the query is refused."""

    def __init__(self, types_of: Callable[[str], list[str] | None], value_of: Callable[[str], str | None]) -> None:
        self._types_of, self._value_of = cache(types_of), cache(value_of)

    def kinds(self, query: str, what: str) -> list[str]:
        found = self._types_of(query)
        if found is None:
            raise Refused(what)
        return found

    def kind(self, expression: str, what: str) -> str:
        return self.kinds(f"SELECT {expression}", what)[0]

    def apply(self, template: str, operands: Sequence[Value], what: str) -> Value:
        """The type of `template` over the operands. If they are all constants, so is the result."""
        expression = f"({template.format(*(operand.stand_in for operand in operands))})"
        is_constant = all(operand.constant for operand in operands)
        return Value(self.kind(expression, what), constant=expression if is_constant else None)

    def text(self, constant: str) -> str | None:
        """Return DuckDB's text for a constant, or None for NULL. A prefix tells NULL from a failure."""
        found = self._value_of(f"coalesce('=' || CAST({constant} AS VARCHAR), 'NULL')")
        if found is None:
            raise Refused(f"the failing constant {constant[:80]}")
        return None if found == "NULL" else found[1:]

    def known(self, value: Value, what: str) -> str:
        """The text of an argument that has to be a constant."""
        found = value.text if value.text is not None else value.constant and self.text(value.constant)
        if found is None:
            raise Refused(f"{what} that is NULL or not a constant")
        return found

    def whole(self, value: Value, what: str) -> int:
        found = self.known(value, what)
        if not found.removeprefix("-").isdecimal():
            raise Refused(f"{what} that is not a whole number")
        return int(found)
