"""Numbers with a currency or a percent sign. They stay text, as a number would lose its unit, and get a warning."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.facts import matches
from headrace.connectors.inference.numbers import COMMA, POINT
from headrace.sql.quoting import quote_name

_SIGNS = "$¢£¥₹€₩₽₺₪₫₴₱฿"
_UNIT = f"(?:[A-Z]{{0,2}}[$]|[{_SIGNS}]|USD|EUR|GBP|CHF|JPY|CAD|AUD|kr|zł)"
_GAP = "[ \u00a0\u202f]?"
_DIGITS = "[.,]?[0-9](?:[0-9.,'’ \u00a0\u202f]*[0-9])?"
_MINUS = "[-+\u2212]?"
_UNSIGNED = f"(?:{_UNIT}{_GAP}{_MINUS}{_DIGITS}|{_DIGITS}{_GAP}(?:{_UNIT}|%))"
_AMOUNT = rf"{_MINUS}{_UNSIGNED}|\({_UNSIGNED}\)|{_UNIT}{_GAP}\({_DIGITS}\)"


def is_amount(text: str) -> bool:
    return any(map(str.isdigit, text[:8])) and bool(re.fullmatch(_AMOUNT, text))


def telling_amount(texts: pa.Array) -> str:
    """Return one of the amounts among these values: if there is one, the first that shows its decimal mark."""
    amounts = texts.filter(matches(texts, _AMOUNT))
    digits = pc.extract_regex(amounts, f"(?P<digits>{_DIGITS})").field("digits")
    telling = amounts.filter(pc.xor(matches(digits, POINT.pattern), matches(digits, COMMA.pattern)))
    marked = amounts.filter(pc.match_substring_regex(digits, "[.,]"))
    return str(next(each for each in (telling, marked, amounts) if len(each))[0].as_py())


def as_number(column: str, amount: str, decimal: str | None) -> str:
    """Return the SQL that makes numbers of a column with amounts like this one. It fails at any other text."""
    [digits] = re.findall(_DIGITS, amount)
    is_point, is_comma = (bool(re.fullmatch(each.pattern, digits)) for each in (POINT, COMMA))
    if is_point and is_comma:
        # Three digits after a mark are thousands in a price, and a fraction in a percentage.
        is_comma = decimal == "," if decimal else ("," if "%" in amount else ".") in digits
    letters = "".join(filter(str.isalpha, amount))
    dropped = rf"[\p{{Sc}}\pZ%{letters}''’){'.' if is_comma else ','}]"
    old, new = ("(\u2212,", "--.") if is_comma else ("(\u2212", "--")
    return f"CAST(translate(regexp_replace({quote_name(column)}, '{dropped}', '', 'g'), '{old}', '{new}') AS DOUBLE)"
