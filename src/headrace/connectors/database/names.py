"""Which table a joint means."""

from collections.abc import Collection, Iterable
from typing import Any

from headrace.classes import dataclass
from headrace.errors import Code, RunError, suggest
from headrace.sql.quoting import fold, quote_name


@dataclass(frozen=True)
class TableName:
    """A table's name as the user wrote it. Without a namespace, the database's default applies."""

    namespace: str | None
    table: str

    def __str__(self) -> str:
        return f"{self.namespace}.{self.table}" if self.namespace else self.table


@dataclass(frozen=True)
class SourceQuery:
    """The `query` that a source reads in place of a table."""

    text: str

    def __str__(self) -> str:
        return "the query"

    @property
    def derived_table(self) -> str:
        return f"({self.text}) AS q"


def location(store: Any, subject: TableName | SourceQuery) -> str:
    if isinstance(subject, SourceQuery):
        return f"{store} (query)"
    return f"{store}/{fold(subject.namespace or store.default_namespace)}.{fold(subject.table)}"


def qualified(*parts: str) -> str:
    return ".".join(map(quote_name, parts))


def pick(wanted: str, names: Iterable[str]) -> str | None:
    """Return the name itself, or else the only one that differs from it in case alone."""
    alike = sorted({name for name in names if fold(name) == fold(wanted)})
    if wanted in alike:
        return wanted
    if len(alike) > 1:
        choices = " or ".join(f"'{name}'" for name in alike)
        raise RunError(Code.AMBIGUOUS, f"'{wanted}' could mean {choices}.", "Write the name in its exact case.")
    return alike[0] if alike else None


def require_column(wanted: str, names: Collection[str], message: str) -> str:
    if (name := pick(wanted, names)) is None:
        raise RunError(Code.UNKNOWN_COLUMN, message, suggest(wanted, names))
    return name


def no_table(wanted: TableName, database: str, known: Iterable[TableName]) -> RunError:
    """Make the error for a missing table. The `known` tables have a namespace where it has to be written."""
    names = sorted(known, key=str)
    elsewhere = [str(name) for name in names if fold(name.table) == fold(wanted.table)]
    hint = f"Did you mean '{elsewhere[0]}'?" if elsewhere else suggest(str(wanted), map(str, names))
    return RunError(Code.NO_TABLE, f"There is no table or view '{wanted}' in {database}.", hint).outlined()
