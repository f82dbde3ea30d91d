"""The functions of text, and LIKE."""

import re
from functools import partial

from headrace.spark.sql.calls import Invocation, Rule
from headrace.spark.sql.casts import string
from headrace.spark.sql.values import TEXT, Oracle

_SPACES = " \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_POSITION = "CAST(IF({1} = '', length({0}) * 0 + 1, instr({0}, {1})) AS BIGINT)"
_CHANGED = (
    "(SELECT string_agg(c || {0}(c), '' ORDER BY c) FROM"
    " (SELECT chr(CAST(IF(n BETWEEN 55296 AND 57343, 32, n) AS INTEGER)) AS c FROM range(65, 131072) AS points(n))"
    " WHERE {0}(c) <> c)"
)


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


RULES: dict[str, Rule] = {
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
}
