"""A column of a database, with the SQL that makes it behave as the values that are read from it."""

import pyarrow as pa

from headrace.classes import dataclass
from headrace.sql.quoting import quote_name

ITSELF = "{}"


@dataclass(frozen=True, kw_only=True)
class SqlColumn:
    """A column of a table. `fetched`, `equated`, `ordered` and `identity` are SQL in which `{}` stands for it."""

    field: pa.Field
    declared: str = ""
    """The database's name for the type."""
    fetched: str = ITSELF
    equated: str | None = ITSELF
    """The value as it is read, in a form whose equality is DuckDB's. None if the database has no such form."""
    ordered: str | None = ITSELF
    """The same, for DuckDB's order as well."""
    obstacle: str = ""
    """Why `equated` or `ordered` is None, as the reason of a verdict."""
    sortable: bool = True
    """False where ORDER BY and DISTINCT would look at only the start of a value."""
    identity: str = ITSELF
    """Equal for two stored values of this type just when they are the same value. A sink matches rows by it."""
    required: bool = False
    """Known to hold no NULL."""
    has_default: bool = False
    generated: bool = False
    """Whether the database computes it from other columns, so that a sink does not write it."""
    insert_only: bool = False
    """Whether UPDATE cannot set it, as with GENERATED ALWAYS AS IDENTITY."""

    @property
    def name(self) -> str:
        return str(self.field.name)

    @property
    def type(self) -> pa.DataType:
        return self.field.type

    def sql(self, template: str = ITSELF, table: str | None = None) -> str:
        return template.replace(ITSELF, f"{table}.{quote_name(self.name)}" if table else quote_name(self.name))


def is_exact_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def converted(name: str) -> str:
    """Return the obstacle of a column whose type comes from the source's `types` option."""
    return f"'{name}' gets its type from the 'types' option after it is read; a native_filter can test it as stored"
