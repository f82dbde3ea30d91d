"""Every conversion, implicit or written, with DuckDB's rounding and range."""

from headrace.spark.sql import kinds
from headrace.spark.sql.kinds import DATETIMES, FLOATS, INSTANT, INTEGERS, NULL, TEXT, UNSIGNED, spark_type
from headrace.spark.sql.literals import failure, infinity, literal, null, string
from headrace.spark.sql.oracle import Oracle
from headrace.spark.sql.refusal import Refused
from headrace.spark.sql.values import Value

_DAY = r"\d{4}-\d\d-\d\d"
_PLAIN_NUMBER = r" *[+-]?\d{1,20}(\.\d{1,17})? *"
_PLAIN_TEXTS = {
    "DOUBLE": r" *[+-]?\d+(\.\d+)?([eE][+-]?\d\d?)? *",
    "DATE": _DAY,
    **dict.fromkeys(("TIMESTAMP", INSTANT), _DAY + r"([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?"),
}


def cast(oracle: Oracle, value: Value, kind: str | None = None) -> str:
    """Spark SQL for `value` as a `kind`, or as it is."""
    kind = kind or value.kind
    return literal(oracle, value, kind) if value.constant else convert(value.sql, value.kind, kind)


def comparable(oracle: Oracle, value: Value, what: str, kind: str | None = None) -> str:
    require_comparable(kind or value.kind, what)
    return cast(oracle, value, kind)


def require_comparable(kind: str, what: str) -> None:
    if not kinds.is_comparable(kind):
        raise Refused(f"{what} on {kind}")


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
    if kinds.is_number(source) and kind == "BOOLEAN":
        return f"({sql} <> 0)"
    if source == "BOOLEAN" and kinds.is_number(kind):
        return f"CAST(CAST({sql} AS INT) AS {target})"
    if kinds.is_number(source) and kinds.is_number(kind) and (number := _number(sql, source, kind)):
        return number
    raise Refused(f"a cast from {source} to {kind}")


def fitted(sql: str, kind: str) -> str:
    """Cast a whole or exactly scaled number to the carrier of `kind`, and check the range of an unsigned type."""
    if kind in UNSIGNED:
        outside = f"{sql} NOT BETWEEN 0 AND {2 ** UNSIGNED[kind] - 1}"
        sql = f"IF({outside}, {failure(f'A value is out of range for {kind}')}, {sql})"
    return f"CAST({sql} AS {spark_type(kind)})"


def unscaled(sql: str, scale: int) -> str:
    """The digits of a decimal as one whole number, in a DOUBLE."""
    if not scale:
        return f"CAST({sql} AS DOUBLE)"
    return f"CAST(replace(CAST({sql} AS STRING), '.', '') AS DOUBLE)"


def _number(sql: str, source: str, kind: str) -> str | None:
    if source in FLOATS:
        return _from_float(sql, source, kind)
    precision, scale = kinds.exact_digits(source) or (0, 0)
    if kind in INTEGERS:
        return fitted(f"round({sql}, 0)" if scale else sql, kind)
    plain = f"CAST({sql} AS {spark_type(kind)})"
    bits, safe_digits = (24, 7) if kind == "FLOAT" else (53, 15)
    if kind not in FLOATS or not scale or precision <= safe_digits:
        return plain
    # Past the mantissa DuckDB converts the whole part and the fraction apart, and so rounds twice.
    fraction = f"({sql} % 1)"
    part = f"CAST(CAST({unscaled(fraction, scale)} AS {kind}) / CAST(1e{scale}D AS {kind}) AS {kind})"
    return f"IF(abs({sql}) <= {2**bits}e-{scale}BD, {plain}, CAST({sql} - {fraction} AS {kind}) + {part})"


def _from_float(sql: str, source: str, kind: str) -> str | None:
    too_large = failure(f"A value is out of range for {kind}")
    if kind == "DOUBLE":
        return f"CAST({sql} AS DOUBLE)"
    if kind == "FLOAT":
        overflows = f"abs(CAST({sql} AS FLOAT)) = float('inf') AND abs({sql}) < double('inf')"
        return f"IF({overflows}, {too_large}, CAST({sql} AS FLOAT))"
    if kind in INTEGERS and not spark_type(kind).startswith("DECIMAL"):
        return fitted(f"IF({sql} >= {2**63}D, {too_large}, rint({sql}))", kind)
    if source == "DOUBLE" and (size := kinds.digits(kind)) and size[0] <= 18:
        return f"CAST(CAST(round({sql} * 1e{size[1]}D, 0) AS BIGINT) * 1e-{size[1]}BD AS {kind})"
    return None


def _to_text(sql: str, source: str) -> str | None:
    text, size = f"CAST({sql} AS STRING)", kinds.exact_digits(source)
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
    odd = failure("Spark cannot spell a year outside 1 to 9999 as DuckDB does")
    ends = " ".join(f"WHEN {sql} = {infinity(kind, sign)} THEN '{sign}infinity'" for sign in ("", "-"))
    return f"CASE {ends} WHEN year({sql}) NOT BETWEEN 1 AND 9999 THEN {odd} ELSE {text} END"


def _from_text(sql: str, kind: str) -> str | None:
    """Parse text. Each engine reads spellings that the other does not, so any but the plain ones stop the run."""
    if kinds.exact_digits(kind):
        pattern, parsed = _PLAIN_NUMBER, convert(f"CAST({sql} AS DECIMAL(38,17))", "DECIMAL(38,17)", kind)
    elif kind in _PLAIN_TEXTS:
        pattern, parsed = _PLAIN_TEXTS[kind], f"CAST({sql} AS {spark_type(kind)})"
    else:
        return None
    problem = string(f"' as {kind}. Cast it in a joint that only computes row by row")
    odd = f"raise_error({string('Spark cannot read the text ' + chr(39))} || {sql} || {problem})"
    whole = string(rf"\A{pattern}\z")
    return f"IF(NOT {sql} RLIKE {whole}, {odd}, {parsed})"
