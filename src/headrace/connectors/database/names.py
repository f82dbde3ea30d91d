"""Which table a joint means."""

from collections.abc import Iterable
from dataclasses import dataclass

from headrace.contract import TableRef
from headrace.errors import Code, ProjectError, RunError, suggest
from headrace.sql.native import embeddable_query
from headrace.sql.quoting import fold, quote_name, split_name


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


def source_subject(ref: TableRef, dialect: str, namespace: str | None) -> TableName | SourceQuery:
    if ref.query is None:
        return table_name(ref, namespace)
    if ref.table is not None or ref.function is not None:
        raise ProjectError(Code.BAD_SETTING, "A source with a 'query' names nothing else to read.", "Keep one of them.")
    return SourceQuery(embeddable_query(ref.query, dialect))


def table_name(ref: TableRef, namespace: str | None) -> TableName:
    """Return the table that a joint names. `namespace` is the catalog's, for a table that names none."""
    if not ref.table or ref.query is not None or ref.function is not None:
        hint = "Set 'table'. A source may have a 'query' instead."
        raise ProjectError(Code.BAD_SETTING, "A joint of a database catalog must name one table.", hint)
    parts = (ref.namespace, ref.table) if ref.namespace else split_name(ref.table)
    if len(parts) not in (1, 2) or "\0" in "".join(parts):
        hint = "Write 'table' or 'schema.table', with double quotes around a part that holds a dot."
        raise ProjectError(Code.BAD_SETTING, f"'{ref.table}' is not the name of a table.", hint)
    return TableName(parts[0] if len(parts) == 2 else namespace, parts[-1])


def location(database: str, subject: TableName | SourceQuery, default_namespace: str) -> str:
    if isinstance(subject, SourceQuery):
        return f"{database} (query)"
    return f"{database}/{fold(subject.namespace or default_namespace)}.{fold(subject.table)}"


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


def no_table(wanted: TableName, database: str, known: Iterable[TableName]) -> RunError:
    """Make the error for a missing table. The `known` tables have a namespace where it has to be written."""
    names = sorted(known, key=str)
    elsewhere = [str(name) for name in names if fold(name.table) == fold(wanted.table)]
    hint = f"Did you mean '{elsewhere[0]}'?" if elsewhere else suggest(str(wanted), map(str, names))
    return RunError(Code.NO_TABLE, f"There is no table or view '{wanted}' in {database}.", hint)
