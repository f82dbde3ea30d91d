"""The functions of text that Spark has and DuckDB lacks, as DuckDB macros.

full_upper('Maße')  is  'MASSE'        full_lower('ΟΔΟΣ')  is  'οδος'        xxhash64('')  is  -7444071767201028348
"""

import re
from collections.abc import Callable

import duckdb

from headrace.sql.quoting import quote_text

_CASED = r"\p{Lu}\p{Ll}\p{Lt}"
_CASELESS = r"\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}''.:\x{B7}\x{2018}\x{2019}"
"""What may stand inside a word without ending it, such as an accent."""

_P1, _P2, _P3 = 11400714785074694791, 14029467366897019727, 1609587929392839161
_P4, _P5 = 9650029242287828579, 2870177450012600261
_SEED = 42
_ALL_BITS = 2**64 - 1


def _full_upper() -> str:
    """Return upper case by Unicode's full rules, in which one letter may become several."""
    letters = map(chr, (*range(0xDF, 0x588), *range(0x1E96, 0x1FFD), *range(0xFB00, 0xFB18)))
    longer = [letter for letter in letters if len(letter.upper()) > 1]
    pairs = f"string_split({quote_text(' '.join(letter + letter.upper() for letter in longer))}, ' ')"
    expanded = f"list_reduce({pairs}, lambda done, pair: replace(done, pair[1], pair[2:]), text)"
    return f"upper(CASE WHEN regexp_matches(text, '[{''.join(longer)}]') THEN {expanded} ELSE text END)"


def _full_lower() -> str:
    """Return lower case by Unicode's full rules: İ keeps its dot, and a sigma that ends a word has its own form."""
    last_sigma = rf"([{_CASED}][{_CASELESS}]*)\x{{3A3}}([{_CASELESS}]*(?:[^{_CASED}{_CASELESS}]|$))"
    return rf"lower(replace(regexp_replace(text, '{last_sigma}', '\1ς\2', 'g'), 'İ', 'i' || chr(775)))"


def _xxhash64() -> str:
    """Return XXH64 of the UTF-8 bytes, with Spark's seed and sign. `bytes` holds them in hex, from last to first."""
    size = "(strlen(bytes) // 2)"

    def wide(number: object) -> str:
        return f"CAST({number} AS UHUGEINT)"

    def wrapped(sql: str) -> str:
        return f"(({sql}) & {wide(_ALL_BITS)})"

    def times(sql: str, factor: int, plus: object = 0) -> str:
        return wrapped(f"{sql} * {wide(factor)}" + (f" + {wide(plus)}" if plus else ""))

    def rotated(sql: str, bits: object) -> str:
        # The product holds the 64 bits twice.
        return wrapped(f"({sql} * {wide(2**64 + 1)}) >> {wide(f'64 - {bits}')}")

    def word(start: str, length: int) -> str:
        digits = f"substr(bytes, 2 * ({size} - CAST({start} AS BIGINT) - {length}) + 1, {2 * length})"
        return wide(f"CAST('0x' || {digits} AS UBIGINT)")

    def mixed(value: str, state: object = 0) -> str:
        return times(rotated(times(value, _P2, state), 31), _P1)

    def folded(items: str, step: str, state: str) -> str:
        return f"list_reduce(CAST({items} AS UHUGEINT[]), lambda state, item: {step}, {state})"

    starts = ", ".join(wide(start & _ALL_BITS) for start in (_SEED + _P1 + _P2, _SEED + _P2, _SEED, _SEED - _P1))
    lane = folded(f"range(8 * number - 8, {size} // 32 * 32, 32)", mixed(word("item", 8), "state"), "start")
    lanes = f"list_transform([{starts}], lambda start, number: {lane})"
    total = wrapped(" + ".join(rotated(f"lanes[{n}]", bits) for n, bits in enumerate((1, 7, 12, 18), 1)))
    merged = folded("lanes", times(f"xor(state, {mixed('item')})", _P1, _P4), total)
    long = f"list_transform([{lanes}], lambda lanes: {merged})[1]"
    state = wrapped(f"CASE WHEN {size} < 32 THEN {wide(_SEED + _P5)} ELSE {long} END + {wide(size)}")
    tail = (
        (32, 8, times(rotated(f"xor(state, {mixed(word('item', 8))})", 27), _P1, _P4)),
        (8, 4, times(rotated(f"xor(state, {times(word('item', 4), _P1)})", 23), _P2, _P3)),
        (4, 1, times(rotated(f"xor(state, {times(word('item', 1), _P5)})", 11), _P1)),
    )
    for longer, length, step in tail:
        state = folded(f"range({size} // {longer} * {longer}, {size} // {length} * {length}, {length})", step, state)
    factor = wide(f"CASE item WHEN 33 THEN {_P2} WHEN 29 THEN {_P3} ELSE 1 END")
    state = folded("[33, 29, 32]", wrapped(f"xor(state, state >> item) * {factor}"), state)
    signed = f"CAST(CAST(xor({state}, {wide(2**63)}) AS HUGEINT) - {2**63} AS BIGINT)"
    backwards = r"regexp_replace(reverse(hex(encode(text))), '(.)(.)', '\2\1', 'g')"
    return f"list_transform([{backwards}], lambda bytes: {signed})[1]"


_BODIES: dict[str, Callable[[], str]] = {"full_upper": _full_upper, "full_lower": _full_lower, "xxhash64": _xxhash64}
_CALL = re.compile(rf"\b({'|'.join(_BODIES)})\(")


def define_macros(connection: duckdb.DuckDBPyConnection, sql: str) -> None:
    """Give a connection the macros that `sql` calls. Defining them all in advance would slow every short run."""
    for name in set(_CALL.findall(sql)):
        connection.execute(f"CREATE TEMP MACRO IF NOT EXISTS {name}(text) AS {_BODIES[name]()}")
