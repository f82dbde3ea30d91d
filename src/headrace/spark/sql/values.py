"""A translated expression, and a translated query."""

from dataclasses import dataclass

from headrace.sql.quoting import typed_null


@dataclass(frozen=True)
class Value:
    """A translated expression. `kind` is its type in DuckDB."""

    kind: str
    sql: str = ""
    """Spark SQL of the carrier type, safe to use as an operand. A constant has none until its type is settled."""
    constant: str | None = None
    """DuckDB SQL, if it reads no column."""
    text: str | None = None
    """The content of a string literal, which takes the type of what it meets."""

    @property
    def stand_in(self) -> str:
        """DuckDB SQL that binds as this does. A bare NULL would be folded, and lose its type."""
        return self.constant or f"(SELECT {typed_null(self.kind)})"


@dataclass(frozen=True)
class SparkQuery:
    """A translated query."""

    sql: str
    columns: tuple[tuple[str, str], ...]
    """Names and types in DuckDB. An expression without an alias has the empty name."""
    is_sorted: bool = False
    """DuckDB hands its rows on in the order of an ORDER BY. Spark does not."""


@dataclass(frozen=True)
class SparkSortKey:
    """A translated key of ORDER BY, with the place of its NULLs spelled out."""

    sql: str
    kind: str
    descending: bool = False
    nulls_first: bool = False

    def __str__(self) -> str:
        return f"{self.sql} {'DESC' if self.descending else 'ASC'} NULLS {'FIRST' if self.nulls_first else 'LAST'}"
