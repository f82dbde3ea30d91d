"""Gives each value the type that a cast, a comparison or a call needs, with DuckDB's rounding and range."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from headrace.spark.sql import values
from headrace.spark.sql.parsing import only
from headrace.spark.sql.values import DATETIMES, FLOATS, INSTANT, NULL, TEXT, Oracle, Refused, Value, spark_type

Rule = Callable[["Invocation"], str]

_SUFFIXES = {"TINYINT": "Y", "SMALLINT": "S", "INT": "", "BIGINT": "L"}
_SPECIAL = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN", "-nan": "NaN"}
_DAY = r"\d{4}-\d\d-\d\d"
_PLAIN_NUMBER = r" *[+-]?\d{1,20}(\.\d{1,17})? *"
_PLAIN_TEXTS = {
    "DOUBLE": r" *[+-]?\d+(\.\d+)?([eE][+-]?\d\d?)? *",
    "DATE": _DAY,
    **dict.fromkeys(("TIMESTAMP", INSTANT), _DAY + r"([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?"),
}


def string(text: str) -> str:
    """Spell text as a literal. `$` is escaped, since Spark may substitute `${...}` before it parses."""
    return "'" + re.sub(r"['\\$\x00-\x1f]", lambda found: f"\\u{ord(found[0]):04x}", text) + "'"


def null(kind: str) -> str:
    return f"CAST(NULL AS {spark_type(kind)})"


def infinity(kind: str, sign: str = "") -> str:
    """Spell an infinite date or timestamp, which Arrow carries as the largest number."""
    if kind == "DATE":
        return f"date_from_unix_date({sign}{2**31 - 1})"
    return f"CAST(timestamp_micros({sign}{2**63 - 1}L) AS {spark_type(kind)})"


def literal(oracle: Oracle, value: Value, kind: str) -> str:
    target = spark_type(kind)
    if NULL in (kind, value.kind):
        return null(kind)
    if value.text is not None and kind == TEXT:
        return string(value.text)
    cast = f"CAST({value.constant} AS {kind})"
    if value.kind == "INTEGER" and target in ("INT", "BIGINT") and str(value.constant).isdecimal():
        text = value.constant
    else:
        text = oracle.text(f"hex({cast})" if kind == "BLOB" else cast)
    if text is None:
        return null(kind)
    if kind == "BLOB":
        return f"X'{text}'"
    if kind == "BOOLEAN":
        return text
    if target == "STRING":
        return string(text)
    if target in _SUFFIXES:
        return f"({text}{_SUFFIXES[target]})"
    if kind in DATETIMES:
        return _datetime(text.removesuffix("+00") if kind == INSTANT else text, kind)
    return f"CAST('{_SPECIAL.get(text, text) if kind in FLOATS else text}' AS {target})"


def _datetime(text: str, kind: str) -> str:
    if text.endswith("infinity"):
        return infinity(kind, text.removesuffix("infinity"))
    if not re.fullmatch(r"\d{4}-\d\d-\d\d( [\d:.]+)?", text):
        raise Refused(f"the date {text}")
    return f"{spark_type(kind)} '{text}'"


def cast(oracle: Oracle, value: Value, kind: str | None = None) -> str:
    """Spark SQL for `value` as a `kind`, or as it is."""
    kind = kind or value.kind
    return literal(oracle, value, kind) if value.constant else convert(value.sql, value.kind, kind)


def comparable(oracle: Oracle, value: Value, what: str, kind: str | None = None) -> str:
    values.require_comparable(kind or value.kind, what)
    return cast(oracle, value, kind)


def convert(sql: str, source: str, kind: str) -> str:
    target = spark_type(kind)
    if source == kind:
        return sql
    if source == NULL:
        return null(kind)
    if kind == TEXT and (text := _to_text(sql, source)):
        return text
    if source == TEXT and (parsed := _from_text(sql, kind)):
        return parsed
    if source in DATETIMES and kind in DATETIMES:
        plain = f"CAST({sql} AS {target})"
        if "DATE" not in (source, kind):
            return plain
        ends = " ".join(f"WHEN {infinity(source, sign)} THEN {infinity(kind, sign)}" for sign in ("", "-"))
        # Spark would move a bare cast to the other side of a comparison, where an infinite date overflows.
        finite = f"date_from_unix_date(unix_date({plain}))" if kind == "DATE" else plain
        return f"CASE {sql} {ends} ELSE {finite} END"
    if values.is_number(source) and kind == "BOOLEAN":
        return f"({sql} <> 0)"
    if source == "BOOLEAN" and values.is_number(kind):
        return f"CAST(CAST({sql} AS INT) AS {target})"
    if values.is_number(source) and values.is_number(kind) and (number := _number(sql, source, kind)):
        return number
    raise Refused(f"a cast from {source} to {kind}")


def fitted(sql: str, kind: str) -> str:
    """Cast a whole or exactly scaled number to the carrier of `kind`, and check the range of an unsigned type."""
    if kind in values.UNSIGNED:
        outside = f"{sql} NOT BETWEEN 0 AND {2 ** values.UNSIGNED[kind] - 1}"
        sql = f"IF({outside}, {_out_of_range(kind)}, {sql})"
    return f"CAST({sql} AS {spark_type(kind)})"


def _out_of_range(kind: str) -> str:
    return f"raise_error({string(f'A value is out of range for {kind}')})"


def _number(sql: str, source: str, kind: str) -> str | None:
    if source in FLOATS:
        return _from_float(sql, source, kind)
    precision, scale = values.exact_digits(source) or (0, 0)
    if kind in values.INTEGERS:
        return fitted(f"round({sql}, 0)" if scale else sql, kind)
    plain = f"CAST({sql} AS {spark_type(kind)})"
    bits, safe_digits = (24, 7) if kind == "FLOAT" else (53, 15)
    if kind not in FLOATS or not scale or precision <= safe_digits:
        return plain
    # Past the mantissa DuckDB converts the whole part and the fraction apart, and so rounds twice.
    fraction = f"({sql} % 1)"
    unscaled = f"CAST(replace(CAST({fraction} AS STRING), '.', '') AS DOUBLE)"
    part = f"CAST(CAST({unscaled} AS {kind}) / CAST(1e{scale}D AS {kind}) AS {kind})"
    return f"IF(abs({sql}) <= {2**bits}e-{scale}BD, {plain}, CAST({sql} - {fraction} AS {kind}) + {part})"


def _from_float(sql: str, source: str, kind: str) -> str | None:
    if kind == "DOUBLE":
        return f"CAST({sql} AS DOUBLE)"
    if kind == "FLOAT":
        overflows = f"abs(CAST({sql} AS FLOAT)) = float('inf') AND abs({sql}) < double('inf')"
        return f"IF({overflows}, {_out_of_range(kind)}, CAST({sql} AS FLOAT))"
    if kind in values.INTEGERS and not spark_type(kind).startswith("DECIMAL"):
        return fitted(f"IF({sql} >= {2**63}D, {_out_of_range(kind)}, rint({sql}))", kind)
    if source == "DOUBLE" and (size := values.digits(kind)) and size[0] <= 18:
        return f"CAST(CAST(round({sql} * 1e{size[1]}D, 0) AS BIGINT) * 1e-{size[1]}BD AS {kind})"
    return None


def _to_text(sql: str, source: str) -> str | None:
    text, size = f"CAST({sql} AS STRING)", values.exact_digits(source)
    if spark_type(source) == "STRING":
        return sql
    if size and size[0] == size[1]:
        return f"replace({text}, '0.', '.')"
    if size or source == "BOOLEAN":
        return text
    if source in DATETIMES:
        return with_plain_year(sql, source, f"({text} || '+00')" if source == INSTANT else text)
    return None


def with_plain_year(sql: str, kind: str, text: str) -> str:
    """Guard `text`, which spells a date or timestamp: the engines differ on years before 1 and after 9999."""
    odd = "raise_error('Spark cannot spell a year outside 1 to 9999 as DuckDB does')"
    ends = " ".join(f"WHEN {sql} = {infinity(kind, sign)} THEN '{sign}infinity'" for sign in ("", "-"))
    return f"CASE {ends} WHEN year({sql}) NOT BETWEEN 1 AND 9999 THEN {odd} ELSE {text} END"


def _from_text(sql: str, kind: str) -> str | None:
    """Parse text. Each engine reads spellings that the other does not, so any but the plain ones stop the run."""
    if values.exact_digits(kind):
        pattern, parsed = _PLAIN_NUMBER, convert(f"CAST({sql} AS DECIMAL(38,17))", "DECIMAL(38,17)", kind)
    elif kind in _PLAIN_TEXTS:
        pattern, parsed = _PLAIN_TEXTS[kind], f"CAST({sql} AS {spark_type(kind)})"
    else:
        return None
    problem = string(f"' as {kind}. Cast it in a joint that only computes row by row")
    odd = f"raise_error({string('Spark cannot read the text ' + chr(39))} || {sql} || {problem})"
    whole = string(rf"\A{pattern}\z")
    return f"IF(NOT {sql} RLIKE {whole}, {odd}, {parsed})"


def common_kind(oracle: Oracle, operands: Sequence[Value]) -> str:
    """Return the type in which DuckDB compares `operands`. Text takes the type of the others."""
    others = [value for value in operands if value.kind not in (TEXT, NULL)]
    kinds = list(dict.fromkeys(value.kind for value in others))
    if len(kinds) < 2:
        return kinds[0] if kinds else TEXT
    sizes = [size for kind in kinds if (size := values.exact_digits(kind))]
    if len(sizes) == len(kinds) and any(map(values.digits, kinds)):
        # A list gives up scale to fit 38 digits. A comparison never does.
        scale = max(size[1] for size in sizes)
        return f"DECIMAL({min(38, max(size[0] - size[1] for size in sizes) + scale)},{scale})"
    listed = ", ".join(dict.fromkeys(value.stand_in for value in others))
    return oracle.kind(f"[{listed}]", f"a comparison of {' and '.join(kinds)}").removesuffix("[]")


def aligned(oracle: Oracle, operands: Sequence[Value]) -> list[str]:
    kind = common_kind(oracle, operands)
    return [comparable(oracle, value, "a comparison", kind) for value in operands]


def member(sql: str, kind: str) -> str:
    """Turn -0.0 into 0.0 by adding zero, for IN and DISTINCT, where Spark may tell them apart."""
    return f"({sql} + CAST(0 AS {kind}))" if kind in FLOATS else sql


def equal(oracle: Oracle, left: Value, right: Value) -> str:
    return "({} = {})".format(*aligned(oracle, [left, right]))


def sort_key(oracle: Oracle, node: exp.Expr, key: Value) -> values.SparkSortKey:
    only(node, "this", "desc", "nulls_first")
    sql = comparable(oracle, key, "ORDER BY")
    return values.SparkSortKey(sql, key.kind, bool(node.args.get("desc")), bool(node.args.get("nulls_first")))


@dataclass(frozen=True)
class Invocation:
    """A function or operator with its translated arguments. `kind` is the type of the result."""

    oracle: Oracle
    name: str
    args: Sequence[Value]
    kind: str

    @property
    def title(self) -> str:
        return f"the {'function' if self.name[0].islower() else 'operator'} {self.name}"

    def require(self, condition: object) -> None:
        if not condition:
            raise Refused(f"{self.title} on {', '.join(arg.kind for arg in self.args)}")

    def arg(self, index: int, kind: str | None = None) -> str:
        return cast(self.oracle, self.args[index], kind)

    def each(self, kind: str) -> list[str]:
        return [cast(self.oracle, arg, kind) for arg in self.args]

    def text(self, index: int) -> str:
        self.require(self.args[index].kind in (TEXT, NULL))
        return self.arg(index, TEXT)

    def integer(self, index: int) -> str:
        self.require(self.args[index].kind in (*values.SIGNED, NULL))
        return self.arg(index, "BIGINT")

    def known(self, index: int) -> str:
        return self.oracle.known(self.args[index], f"{self.title} with an argument")

    def whole(self, index: int) -> int:
        return self.oracle.whole(self.args[index], f"{self.title} with an argument")
