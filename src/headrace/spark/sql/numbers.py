"""Arithmetic and the functions of numbers."""

from headrace.spark.sql.calls import Invocation, Rule
from headrace.spark.sql.casts import fitted
from headrace.spark.sql.values import FLOATS, INTEGERS, NULL, SIGNED, digits, exact_digits, is_number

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


def _numeric(call: Invocation) -> None:
    call.require(is_number(call.kind) and all(is_number(arg.kind) or arg.kind == NULL for arg in call.args))


def arithmetic(call: Invocation) -> str:
    _numeric(call)
    operator, kind = call.name, call.kind
    if len(call.args) == 1:
        return fitted(f"({operator} {call.arg(0, kind)})", kind)
    if operator == "*" and digits(kind):
        # Each factor keeps its own scale: the product's is their sum.
        sizes = (exact_digits(arg.kind) or (1, 0) for arg in call.args)
        left, right = (call.arg(i, f"DECIMAL({size[0]},{size[1]})") for i, size in enumerate(sizes))
    else:
        left, right = call.each(kind)
    if kind not in FLOATS:
        call.require(operator != "/" and (operator != "//" or kind in INTEGERS))
        if operator == "//" and kind not in SIGNED:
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


RULES: dict[str, Rule] = {
    **dict.fromkeys(("*", "/", "//", "%"), arithmetic),
    **dict.fromkeys(("floor", "ceil", "ceiling"), _floor_or_ceil),
    **dict.fromkeys(("^", "pow", "power"), _power),
    **dict.fromkeys(_OF_DOUBLE, _of_double),
    "abs": _abs,
    "sign": _sign,
    "round": _round,
}
