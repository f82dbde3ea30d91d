"""Translates the operators and the scalar functions of numbers and text. Those of dates are in datetimes.py."""

import re
from collections.abc import Sequence
from functools import partial

from headrace.spark.sql import datetimes, values
from headrace.spark.sql.casts import Invocation, Rule, aligned, common_kind, equal, fitted, member, null, string
from headrace.spark.sql.values import FLOATS, NULL, TEXT, Oracle, Refused, Value, is_number
from headrace.sql.vocabulary import SET_RETURNING, VOLATILE

_NO_LOGARITHM = "WHEN {0} = 0 THEN double('-inf') WHEN {0} < 0 THEN double('nan')"
_OF_DOUBLE = {
    "sqrt": "sqrt({0})",
    "exp": "exp({0})",
    "ln": f"CASE {_NO_LOGARITHM} ELSE ln({{0}}) END",
    **dict.fromkeys(("log", "log10"), f"CASE {_NO_LOGARITHM} ELSE log10({{0}}) END"),
    "isnan": "({0} = double('nan'))",
    "isinf": "(abs({0}) = double('inf'))",
    "isfinite": "(abs({0}) < double('inf'))",
}
_SPACES = " \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_POSITION = "CAST(IF({1} = '', length({0}) * 0 + 1, instr({0}, {1})) AS BIGINT)"
_CHANGED = (
    "(SELECT string_agg(c || {0}(c), '' ORDER BY c) FROM"
    " (SELECT chr(CAST(IF(n BETWEEN 55296 AND 57343, 32, n) AS INTEGER)) AS c FROM range(65, 131072) AS points(n))"
    " WHERE {0}(c) <> c)"
)


def _numeric(call: Invocation) -> None:
    call.require(is_number(call.kind) and all(is_number(arg.kind) or arg.kind == NULL for arg in call.args))


def _arithmetic(call: Invocation) -> str:
    if call.name in ("+", "-") and any(arg.kind in values.DATETIMES for arg in call.args):
        return datetimes.arithmetic(call)
    _numeric(call)
    operator, kind = call.name, call.kind
    if len(call.args) == 1:
        return fitted(f"({operator} {call.arg(0, kind)})", kind)
    if operator == "*" and values.digits(kind):
        # Each factor keeps its own scale: the product's is their sum.
        sizes = (values.exact_digits(arg.kind) or (1, 0) for arg in call.args)
        left, right = (call.arg(i, f"DECIMAL({size[0]},{size[1]})") for i, size in enumerate(sizes))
    else:
        left, right = call.each(kind)
    if kind not in FLOATS:
        call.require(operator != "/" and (operator != "//" or kind in values.INTEGERS))
        if operator == "//" and kind not in values.SIGNED:
            # Spark's `div` gives no more than a BIGINT, and its `/` twenty whole digits.
            call.require(kind != "HUGEINT")
            return fitted(f"(({left} - {left} % {right}) / {right})", kind)
        return fitted(f"({left} {'div' if operator == '//' else operator} {right})", kind)
    if operator == "/":
        # Spark fails on a zero divisor. Its reciprocal is the infinity of the same sign.
        return fitted(f"IF({right} = 0, {left} * power({right}, -1), {left} / {right})", kind)
    if operator == "%":
        return fitted(f"IF({right} = 0, {left} * double('nan'), {left} % {right})", kind)
    return fitted(f"({left} {operator[0]} {right})", kind)


def _abs(call: Invocation) -> str:
    _numeric(call)
    return f"abs({call.arg(0, call.kind)})"


def _sign(call: Invocation) -> str:
    _numeric(call)
    return fitted(f"nanvl(signum({call.arg(0)}), 0)", call.kind)


def _floor_or_ceil(call: Invocation) -> str:
    _numeric(call)
    is_floor = call.name == "floor"
    if call.kind not in FLOATS:
        return fitted(f"{'floor' if is_floor else 'ceil'}({call.arg(0)})", call.kind)
    # Spark's own give a BIGINT, which has no NaN, infinity or -0.0.
    number = call.arg(0, call.kind)
    near = f"rint({number})"
    if is_floor:
        return fitted(f"IF({near} > {number}, {near} - 1, {near})", call.kind)
    return fitted(f"IF({near} < {number}, -(-{near} - 1), {near})", call.kind)


def _round(call: Invocation) -> str:
    _numeric(call)
    places = call.whole(1) if len(call.args) > 1 else 0
    call.require(abs(places) <= 18)
    if call.kind not in FLOATS:
        return fitted(f"round({call.arg(0)}, {places})", call.kind)
    call.require(places >= 0)
    number = f"CAST({call.arg(0, call.kind)} AS DOUBLE)"
    scaled = f"({number} * 1e{places}D)"
    rounded = f"IF(abs({scaled} % 1) = 0.5D, {scaled} + signum({scaled}) * 0.5D, rint({scaled}))"
    return fitted(f"IF(abs({scaled}) < double('inf'), {rounded} / 1e{places}D, {number})", call.kind)


def _of_double(call: Invocation) -> str:
    call.require(len(call.args) == 1 and is_number(call.args[0].kind))
    return _OF_DOUBLE[call.name].format(call.arg(0, "DOUBLE"))


def _power(call: Invocation) -> str:
    _numeric(call)
    base, exponent = call.each("DOUBLE")
    # C gives 1 in these two cases, and Java NaN.
    is_one = f"({base} = 1 AND {exponent} IS NOT NULL) OR ({base} = -1 AND abs({exponent}) = double('inf'))"
    return f"IF({is_one}, 1D, power({base}, {exponent}))"


def _comparison(template: str) -> Rule:
    return lambda call: template.format(*aligned(call.oracle, call.args))


def _in(call: Invocation) -> str:
    kind = common_kind(call.oracle, call.args)
    tested, *members = (member(sql, kind) for sql in aligned(call.oracle, call.args))
    return f"({tested} IN ({', '.join(members)}))"


def _case(call: Invocation) -> str:
    pairs = range(0, len(call.args) - 1, 2)
    branches = (f"WHEN {call.arg(i, 'BOOLEAN')} THEN {call.arg(i + 1, call.kind)}" for i in pairs)
    return f"CASE {' '.join(branches)} ELSE {call.arg(-1, call.kind)} END"


def _extreme(call: Invocation) -> str:
    values.require_comparable(call.kind, call.title)
    return f"{call.name}({', '.join(call.each(call.kind))}, {null(call.kind)})"


def _recased(oracle: Oracle, name: str, text: str) -> str:
    """Change case letter by letter, by DuckDB's table. Spark looks at neighbours, and makes SS of ß."""
    pairs = oracle.text(_CHANGED.format(name)) or ""
    mapped = f"translate({text}, {string(pairs[::2])}, {string(pairs[1::2])})"
    return f"IF(octet_length({text}) = length({text}), {name}({text}), {mapped})"


def _of_texts(template: str, count: int, call: Invocation) -> str:
    call.require(len(call.args) == count)
    return template.format(*map(call.text, range(count)))


def _like(call: Invocation) -> str:
    text, ignores_case = call.text(0), call.name == "ILIKE"
    if ignores_case:
        text = _recased(call.oracle, "lower", text)
    if len(call.args) == 2 and call.args[1].text is None:
        pattern = _recased(call.oracle, "lower", call.text(1)) if ignores_case else call.text(1)
        return rf"({text} LIKE replace({pattern}, '\\', '\\\\'))"
    escape = call.known(2) if len(call.args) > 2 else ""
    call.require(not escape.isalpha())
    written = call.known(1)
    if ignores_case and written:
        written = call.oracle.text(f"lower({call.args[1].constant})") or ""
    parts = []
    for part in re.findall(f"{re.escape(escape)}.|." if escape else ".", written, re.DOTALL):
        call.require(part != escape)
        is_escaped = part[-1] == "\\" or (len(part) == 2 and part[1] in "%_")
        parts.append("\\" + part[-1] if is_escaped else part[-1])
    return f"({text} LIKE {string(''.join(parts))})"


def _joined(call: Invocation) -> str:
    call.require(call.kind == TEXT)
    parts = ", ".join(call.each(TEXT))
    return {"||": f"concat({parts})", "concat": f"concat_ws('', {parts})"}.get(call.name, f"concat_ws({parts})")


def _between(text: str, start: str, end: str) -> str:
    """The characters from one offset up to another. Either may lie outside the text."""
    low, high = (f"IF({edge} < 0, 0, {edge})" for edge in (start, end))
    return f"substring({text}, CAST({low} + 1 AS INT), CAST({high} - {low} AS INT))"


def _substring(call: Invocation) -> str:
    text, numbers = call.text(0), [call.integer(i) for i in range(1, len(call.args))]
    if all(str(arg.constant).isdecimal() and 0 < int(str(arg.constant)) < 2**30 for arg in call.args[1:]):
        return f"substring({text}, {', '.join(str(arg.constant) for arg in call.args[1:])})"
    start = f"IF({numbers[0]} < 0, length({text}) + {numbers[0]}, {numbers[0]} - 1)"
    if len(numbers) == 1:
        return _between(text, start, f"length({text})")
    count = numbers[1]
    return _between(text, f"({start} + least({count}, 0))", f"({start} + IF({count} < 0, 0, {count}))")


def _side(call: Invocation) -> str:
    text, count = call.text(0), call.integer(1)
    return f"{call.name}({text}, CAST(IF({count} < 0, length({text}) + {count}, {count}) AS INT))"


def _trim(call: Invocation) -> str:
    side = {"trim": "BOTH", "ltrim": "LEADING", "rtrim": "TRAILING"}[call.name]
    return f"trim({side} {call.text(1) if len(call.args) > 1 else string(_SPACES)} FROM {call.text(0)})"


def _pad(call: Invocation) -> str:
    call.require(call.known(2))
    return f"{call.name}({call.text(0)}, CAST({call.integer(1)} AS INT), {call.text(2)})"


def _split_part(call: Invocation) -> str:
    call.require(call.known(1) and call.whole(2))
    return f"split_part({call.text(0)}, {call.text(1)}, {call.whole(2)})"


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("+", "-", "*", "/", "//", "%"), _arithmetic),
    **dict.fromkeys(("floor", "ceil", "ceiling"), _floor_or_ceil),
    **dict.fromkeys(("^", "pow", "power"), _power),
    **dict.fromkeys(_OF_DOUBLE, _of_double),
    "abs": _abs,
    "sign": _sign,
    "round": _round,
    **dict.fromkeys(("LIKE", "ILIKE"), _like),
    **dict.fromkeys(("||", "concat", "concat_ws"), _joined),
    **dict.fromkeys(("upper", "ucase"), lambda call: _recased(call.oracle, "upper", call.text(0))),
    **dict.fromkeys(("lower", "lcase"), lambda call: _recased(call.oracle, "lower", call.text(0))),
    **dict.fromkeys(("length", "len", "char_length"), partial(_of_texts, "CAST(length({}) AS BIGINT)", 1)),
    **dict.fromkeys(("starts_with", "prefix"), partial(_of_texts, "startswith({}, {})", 2)),
    **dict.fromkeys(("ends_with", "suffix"), partial(_of_texts, "endswith({}, {})", 2)),
    **dict.fromkeys(("strpos", "instr"), partial(_of_texts, _POSITION, 2)),
    **dict.fromkeys(("substring", "substr"), _substring),
    **dict.fromkeys(("left", "right"), _side),
    **dict.fromkeys(("lpad", "rpad"), _pad),
    **dict.fromkeys(("trim", "ltrim", "rtrim"), _trim),
    "strlen": partial(_of_texts, "CAST(octet_length({}) AS BIGINT)", 1),
    "contains": partial(_of_texts, "contains({}, {})", 2),
    "replace": partial(_of_texts, "replace({}, {}, {})", 3),
    "md5": partial(_of_texts, "md5({})", 1),
    "sha256": partial(_of_texts, "sha2({}, 256)", 1),
    "split_part": _split_part,
    **datetimes.RULES,
    **{operator: _comparison(f"({{}} {operator} {{}})") for operator in ("=", "<>", "<", "<=", ">", ">=")},
    **dict.fromkeys(("AND", "OR"), lambda call: "(" + f" {call.name} ".join(call.each("BOOLEAN")) + ")"),
    **dict.fromkeys(("CASE", "if"), _case),
    **dict.fromkeys(("greatest", "least"), _extreme),
    **dict.fromkeys(("coalesce", "ifnull"), lambda call: f"coalesce({', '.join(call.each(call.kind))})"),
    "IS DISTINCT FROM": _comparison("(NOT ({} <=> {}))"),
    "IS NOT DISTINCT FROM": _comparison("({} <=> {})"),
    "BETWEEN": _comparison("({0} >= {1} AND {0} <= {2})"),
    "IN": _in,
    "NOT": lambda call: f"(NOT {call.arg(0, 'BOOLEAN')})",
    "IS NULL": lambda call: f"({call.arg(0)} IS NULL)",
    "IS TRUE": lambda call: f"({call.arg(0, 'BOOLEAN')} <=> true)",
    "IS FALSE": lambda call: f"({call.arg(0, 'BOOLEAN')} <=> false)",
    "nullif": lambda call: f"IF({equal(call.oracle, *call.args)}, NULL, {call.arg(0, call.kind)})",
}


def operate(oracle: Oracle, name: str, template: str, args: Sequence[Value]) -> Value:
    """Translate an operation, which `template` spells in DuckDB. Over constants, any with one answer will do."""
    title = Invocation(oracle, name, args, NULL).title
    if name in VOLATILE or name in SET_RETURNING or not (name in _RULES or all(arg.constant for arg in args)):
        raise Refused(title)
    result = oracle.apply(template, args, title)
    if result.constant:
        return result
    if result.kind == NULL:
        return Value(NULL, null(NULL))
    return Value(result.kind, _RULES[name](Invocation(oracle, name, args, result.kind)))


def call_function(oracle: Oracle, name: str, args: Sequence[Value]) -> Value:
    if not name.isidentifier():
        raise Refused(f"the function {name}")
    return operate(oracle, name, f"{name}({', '.join(['{}'] * len(args))})", args)
