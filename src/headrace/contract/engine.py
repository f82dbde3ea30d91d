"""What the planner asks of an engine. A binder holds no rows: it only knows names and types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa


@dataclass(frozen=True)
class Column:
    """A column as the engine sees it."""

    name: str
    type: str | None
    """DuckDB's name for it; None when it cannot be known."""


class BindError(Exception):
    """The engine refuses some SQL."""

    def __init__(
        self, message: str, *, lines_down: int = 0, is_syntax: bool = False, missing_column: str | None = None
    ) -> None:
        super().__init__(message)
        self.lines_down = lines_down
        self.is_syntax = is_syntax
        self.missing_column = missing_column


class Binder(Protocol):
    """Answers questions about SQL, without running it."""

    def columns(self, schema: pa.Schema) -> list[Column]:
        """How the engine sees Arrow data."""

    def keeps(self, columns: Sequence[Column]) -> bool:
        """Whether a query that only picks these columns of a table is known to give them as they are."""

    def define(self, name: str, columns: Sequence[Column]) -> None:
        """Make a table known to later calls. Raises BindError if a type has no name that SQL can use."""

    def columns_used(
        self, sql: str, tables: Mapping[str, Sequence[Column]], views: Sequence[tuple[str, str]] = ()
    ) -> set[tuple[str, str]] | None:
        """The table and name of each column that the engine computes with to run `sql`; None if it cannot tell.

        `views` are the names and queries that stand between `sql` and the tables, each after those that it reads.
        """

    def describe(self, sql: str) -> list[Column] | None:
        """The outputs of one query; None if they depend on the rows. Raises BindError."""

    def check_syntax(self, sql: str) -> None:
        """Raises BindError unless `sql` is exactly one query."""

    def coerce(self, column_type: str | None, constants: Sequence[str]) -> pa.Array:
        """The constants' values, in the type in which a column of `column_type` is compared with them.

        Raises BindError.
        """
