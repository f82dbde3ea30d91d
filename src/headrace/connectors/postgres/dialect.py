"""Filters in PostgreSQL's SQL."""

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.database.columns import ITSELF
from headrace.connectors.database.dialect import Sql, SqlDialect, SqlFilter, constants, exactly, operator_of, unsaid
from headrace.connectors.database.ranges import KeyPart
from headrace.connectors.postgres.encode import array_literals
from headrace.connectors.postgres.types import TEXTS, PostgresColumn
from headrace.filters import Compare, CompareColumns, In, IsNull, Leaf, Like, all_of
from headrace.sql.quoting import quote_text

_UUID = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"


class PostgresDialect(SqlDialect[PostgresColumn]):
    def leaf(self, leaf: Leaf, column: PostgresColumn) -> SqlFilter:
        if isinstance(leaf, IsNull) and column.attribute.type.composite:
            # IS NULL would look at the fields of the value, not at the value.
            return exactly(f"{column.sql()} IS {'' if leaf.negated else 'NOT '}DISTINCT FROM NULL")
        if isinstance(leaf, IsNull) and column.attribute.required and not column.required:
            # The planner may answer IS NULL from a NOT NULL that nothing enforces.
            return exactly(f"num_nulls({column.sql()}) = {0 if leaf.negated else 1}")
        if isinstance(leaf, IsNull | CompareColumns) or column.type != pa.string() or column.equated is None:
            return super().leaf(leaf, column)
        if isinstance(leaf, Compare) and _is_uuid(constants(leaf), column):
            return exactly(self.test(leaf, column.sql()))
        if not column.attribute.utf8 and not _same_in_any_encoding(leaf):
            return self._as_utf8_bytes(leaf, _utf8_bytes(column))
        if isinstance(leaf, Like) or column.equated == ITSELF:
            return super().leaf(leaf, column)
        return self._with_own_equality(leaf, column)

    def key_part(self, name: str, bounds: pa.Array) -> KeyPart:
        column = self.columns[name]
        if _is_uuid(bounds, column):
            return KeyPart(column, column.sql(), bounds)
        if column.type == pa.string() and not column.attribute.utf8:
            return KeyPart(column, _utf8_bytes(column), bounds.cast(pa.binary()))
        return super().key_part(name, bounds)

    def literals(self, values: pa.Array) -> list[str]:
        if pa.types.is_decimal(values.type):
            return [format(value, "f") for value in values.to_pylist()]
        if pa.types.is_binary(values.type):
            return [rf"'\x{value.hex()}'" for value in values.to_pylist()]
        return super().literals(values)

    def member(self, subject: str, values: pa.Array, negated: bool) -> str:
        """An array literal takes the column's own type, without which the server would not hash it."""
        if len(values) < self.long_list:
            return super().member(subject, values, negated)
        return f"{subject} {'<> ALL' if negated else '= ANY'} ({array_constant(values)})"

    def like(self, subject: str, pattern: str, negated: bool) -> str:
        return super().like(subject, pattern.replace("\\", "\\\\"), negated)

    def _with_own_equality(self, leaf: Compare | In, column: PostgresColumn) -> SqlFilter:
        """A column that is compared as text has its indexes on its own type's equality. Use that where it is safe."""
        as_text = super().leaf(leaf, column)
        if operator_of(leaf) not in ("=", "<>"):
            return as_text
        own = Sql(self.test(leaf, column.sql()))
        if _spelled_as_read(constants(leaf), column):
            return SqlFilter(own)
        attribute = column.attribute
        lenient = attribute.type.name in ("bpchar", "citext") or attribute.collation == "nondeterministic"
        if lenient and operator_of(leaf) == "=" and attribute.type.name in ("bpchar", "citext", *TEXTS):
            return SqlFilter(all_of([own, as_text.tree]))
        return as_text

    def _as_utf8_bytes(self, leaf: Compare | In | Like, subject: str) -> SqlFilter:
        """Bytes need no place in the database's encoding, and their order is DuckDB's."""
        values = constants(leaf).cast(pa.binary())
        if isinstance(leaf, Compare):
            return exactly(self.test(Compare(leaf.column, leaf.operator, values[0]), subject))
        if isinstance(leaf, In):
            return exactly(self.member(subject, values, leaf.negated))
        return unsaid("the database is not in UTF-8, and the pattern has a _ or a character outside ASCII")


def array_constant(values: pa.Array) -> str:
    return quote_text(array_literals(pa.ListArray.from_arrays([0, len(values)], values))[0].as_py())


def _utf8_bytes(column: PostgresColumn) -> str:
    assert column.equated is not None
    return f"convert_to({column.sql(column.equated)}, 'UTF8')"


def _is_uuid(values: pa.Array, column: PostgresColumn) -> bool:
    """Whether a uuid column's own order, which its index has, is that of its text beside these constants."""
    return column.attribute.type.name == "uuid" and column.type == pa.string() and _spelled_as_read(values, column)


def _same_in_any_encoding(leaf: Compare | In | Like) -> bool:
    if operator_of(leaf) not in ("=", "<>") or (isinstance(leaf, Like) and "_" in leaf.pattern):
        return False
    return not pc.string_is_ascii(constants(leaf)).false_count


def _spelled_as_read(values: pa.Array, column: PostgresColumn) -> bool:
    """Whether the column's type takes each text, as the one value that is read as that text."""
    attribute = column.attribute
    if attribute.type.name == "uuid":
        fits = pc.match_substring_regex(values, _UUID)
    elif attribute.type.labels is not None:
        fits = pc.is_in(values, pa.array(attribute.type.labels, pa.string()))
    elif attribute.type.name == "bpchar" and attribute.utf8 and attribute.collation in ("bytewise", "deterministic"):
        fits = pc.equal(pc.utf8_length(values), attribute.modifier - 4)
    else:
        return False
    return not fits.false_count
