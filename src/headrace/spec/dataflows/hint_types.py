"""The type that a hint names, in the words of Spark or of a database."""

import re

from headrace.classes import dataclass
from headrace.errors import Code, ProjectError, suggest
from headrace.spec.keys import check_known

INSTANT = "TIMESTAMPTZ"


def _names(**names: str) -> dict[str, str]:
    """Turn `TYPE="a, b"` into the type of each name."""
    return {name: kind for kind, listed in names.items() for name in listed.split(", ")}


_SPARK = _names(
    BOOLEAN="boolean, bool",
    TINYINT="byte, tinyint",
    SMALLINT="short, smallint",
    INTEGER="int, integer",
    BIGINT="long, bigint",
    FLOAT="float, real",
    DOUBLE="double, double precision",
    DECIMAL="decimal, numeric, dec",
    VARCHAR="string, str, varchar, char, text",
    BLOB="binary",
    DATE="date",
    TIMESTAMP="timestamp_ntz, datetime",
    TIMESTAMPTZ="timestamp, timestamp_ltz",
)
_SYSTEMS = {
    "spark_sql": {},
    "postgresql": _names(
        SMALLINT="int2",
        INTEGER="int4, serial, serial4",
        BIGINT="int8, bigserial, serial8",
        FLOAT="float4",
        DOUBLE="float8, float",
        VARCHAR="character varying, character",
        BLOB="bytea",
        TIMESTAMP="timestamp, timestamp without time zone",
        TIMESTAMPTZ="timestamptz, timestamp with time zone",
    ),
    "mysql": _names(
        SMALLINT="tinyint unsigned, year",
        INTEGER="smallint unsigned, mediumint",
        BIGINT="mediumint unsigned, int unsigned, integer unsigned",
        DOUBLE="real",
        VARCHAR="tinytext, mediumtext, longtext, enum, set",
        BLOB="varbinary, blob, tinyblob, mediumblob, longblob",
    )
    | {"bigint unsigned": "DECIMAL(20,0)"},
    "mssql": _names(
        BOOLEAN="bit",
        SMALLINT="tinyint",
        DOUBLE="float",
        VARCHAR="nchar, nvarchar, ntext, xml",
        BLOB="varbinary, image, rowversion, timestamp",
        TIMESTAMP="datetime2, smalldatetime",
        TIMESTAMPTZ="datetimeoffset",
    )
    | {"money": "DECIMAL(19,4)", "smallmoney": "DECIMAL(10,4)"},
    "oracle": _names(
        FLOAT="binary_float",
        DOUBLE="binary_double, float, real",
        DECIMAL="number",
        VARCHAR="varchar2, nvarchar2, nchar, clob, nclob, long",
        BLOB="raw, long raw, blob, bfile",
        TIMESTAMP="date, timestamp, timestamp without time zone",
        TIMESTAMPTZ="timestamptz, timestamp with time zone, timestamp with local time zone, local timestamp",
    ),
    "sqlite": _names(
        BIGINT="tinyint, smallint, int, integer",
        DOUBLE="real, float",
        VARCHAR="clob",
        BLOB="blob",
        TIMESTAMP="timestamp",
    ),
}
"""By system, the names that Spark lacks or means otherwise."""
_ALIASES = {"spark": "spark_sql", "sparksql": "spark_sql", "postgres": "postgresql", "mariadb": "mysql"}
_ALIASES |= {"sqlserver": "mssql", "sql_server": "mssql"}
_PLAIN = {name: _SPARK[name] for name in ("int", "integer", "float")} | {"timestamp": "TIMESTAMP"}
"""What these names mean on every source, unless its connection states a system."""
_SIZED_FLOATS: dict[str, tuple[str, ...]] = {"postgresql": ("float",), "mssql": ("float",), "oracle": ("float", "real")}
_SIZED_FLOATS["mysql"] = ("float", "real", "double", "double precision")
"""The names whose one parameter is a number of bits."""
_SINGLE_BITS = 24


@dataclass(frozen=True)
class HintType:
    """A DuckDB type."""

    sql: str
    is_instant: bool
    """Whether its system counts it as a point in time. A TIMESTAMP then holds UTC."""


@dataclass(frozen=True)
class TypeSystem:
    """Whose names of types the hints of a connection use."""

    name: str = "spark_sql"
    is_stated: bool = False

    def type_of(self, written: str, precision: int | None, scale: int | None) -> HintType:
        """Return the type for a name such as `int unsigned`, `decimal(18,2)` or `timestamp(3) with time zone`."""
        text, known = written.lower(), _SPARK | _SYSTEMS[self.name]
        found = re.search(r"\(\s*(?:max|(\d{1,9})(?: byte| char)?\s*(?:,\s*(-?\d{1,9}))?)\s*\)", text)
        name = " ".join((text.replace(found[0], " ", 1) if found else text).split())
        given = [int(number) for number in found.groups() if number] if found else []
        if name not in known and self.name == "mysql":
            name = name.removesuffix(" unsigned")
        if name not in known:
            hint = suggest(name, known)
            if owner := next((system for system, names in _SYSTEMS.items() if name in names), None):
                hint = f"For the names of another system, set the connection's schema_hint_type_system: {owner}."
            raise ProjectError(Code.BAD_SETTING, f"There is no data type '{written}'.", hint)
        kind = known[name] if self.is_stated or given else _PLAIN.get(name, known[name])
        if kind == "DECIMAL":
            kind = _decimal(written, given, precision, scale)
        elif name in _SIZED_FLOATS.get(self.name, ()) and len(given) == 1:
            kind = "FLOAT" if given[0] <= _SINGLE_BITS else "DOUBLE"
        return HintType(kind, known[name] == INSTANT)


def read_type_system(stated: str | None, database: str | None) -> TypeSystem:
    """Return the system that a connection states, or else that of its type of database, or else Spark's."""
    name = "_".join((stated or database or "").lower().split())
    name = _ALIASES.get(name, name)
    if stated is not None:
        check_known("type system", name, _SYSTEMS)
    return TypeSystem(name, stated is not None) if name in _SYSTEMS else TypeSystem()


def _decimal(written: str, given: list[int], precision: int | None, scale: int | None) -> str:
    for key, own, inner in zip(("precision", "scale"), (precision, scale), given, strict=False):
        if own not in (None, inner):
            raise ProjectError(Code.BAD_SETTING, f"The {key} {own} is not that of '{written}'.", "Keep one of them.")
    precision = given[0] if given else precision
    scale = given[1] if len(given) > 1 else scale
    if precision is None and scale is None:
        raise ProjectError(Code.BAD_SETTING, "A decimal needs its digits.", "Add 'precision' and 'scale'.")
    precision, scale = 38 if precision is None else precision, scale or 0
    if scale < 0:
        precision, scale = precision - scale, 0
    if not max(scale, 1) <= precision <= 38:
        message = f"A decimal cannot have {precision} digits, {scale} of them after the point."
        raise ProjectError(Code.BAD_SETTING, message, "Give it 1 to 38, and no more after the point than in all.")
    return f"DECIMAL({precision},{scale})"
