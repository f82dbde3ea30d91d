"""Turns the bytes of a key in a row event into the value that a plain read gives."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.constants import FIELD_TYPE as TYPE

from headrace.connectors.mysql.binlog.rows import DATETIME, TIME, TIMESTAMP, Stored, decimal_size
from headrace.connectors.mysql.binlog.tables import Column
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.declarations import BLOBS, TEXTS
from headrace.connectors.mysql.decode import to_array
from headrace.connectors.mysql.types import MySQLColumn

_INTEGERS = {
    "tinyint": TYPE.TINY,
    "smallint": TYPE.SHORT,
    "mediumint": TYPE.INT24,
    "int": TYPE.LONG,
    "bigint": TYPE.LONGLONG,
}
_MARIADB_ONLY = ("uuid", "inet4", "inet6")
_TYPES = {
    **_INTEGERS,
    "decimal": TYPE.NEWDECIMAL,
    "bit": TYPE.BIT,
    "year": TYPE.YEAR,
    "enum": TYPE.ENUM,
    "set": TYPE.SET,
    "date": TYPE.DATE,
    "time": TIME,
    "datetime": DATETIME,
    "timestamp": TIMESTAMP,
    **dict.fromkeys(("char", "binary", *_MARIADB_ONLY), TYPE.STRING),
    **dict.fromkeys(("varchar", "varbinary"), TYPE.VARCHAR),
    **dict.fromkeys((*TEXTS, *BLOBS), TYPE.BLOB),
}
"""The type that a table map gives for each declared one that a key may have."""
_UTF8 = ("utf8", "utf8mb3", "utf8mb4")
_LABEL = re.compile(r"'((?:[^'\\]|''|\\.)*)'", re.S)
_ESCAPES = {"''": "'", r"\0": "\0", r"\n": "\n", r"\r": "\r", "\\\\": "\\"}
_BYTES_A_STATEMENT = 200_000


class KeyColumn:
    """One column of a key."""

    def __init__(self, defined: Column, read: MySQLColumn) -> None:
        self._defined = defined
        self._read = read
        self._family = re.split(r"\W", defined.declared)[0]
        self._labels = [
            re.sub(r"''|\\.", lambda found: _ESCAPES.get(found[0], found[0]), label).encode()
            for label in _LABEL.findall(defined.declared)
        ]
        self._spelling: str | None = None
        """SQL by which the server makes text of a value's bytes, where only it knows how."""
        if self._family in _MARIADB_ONLY:
            self._spelling = f"CAST(x'{{}}' AS {self._family})"
        elif read.stored_type == pa.string() and not self._labels and defined.charset not in _UTF8:
            self._spelling = f"_{defined.charset} x'{{}}'"

    @property
    def obstacle(self) -> str | None:
        name, declared = self._defined.name, self._defined.declared
        if self._defined.is_virtual:
            return f"the binlog may lack its virtual column '{name}'"
        # The catalog shows a character past U+FFFF in a label as a question mark.
        is_unsure = "?" in declared or self._read.stored_type != pa.string() or b"" in self._labels[:1]
        if self._family not in _TYPES or re.search(r"^year\(2|COMPRESSED", declared) or (self._labels and is_unsure):
            return f"the binlog's values of '{name}' are not read for the type {declared[:40]}"
        return None

    @property
    def collected_type(self) -> pa.DataType:
        """The type that `collect` gives."""
        return pa.binary() if self._spelling else self._read.type

    def fits(self, stored: Stored) -> bool:
        return stored.type == _TYPES[self._family]

    def collect(self, values: Sequence[bytes | None], stored: Stored) -> pa.Array:
        """Return the values as they are read, or else as `finish` takes them. Raises BAD_VALUE as a read does."""
        spell = self._speller(stored)
        texts = [None if value is None else spell(value) for value in values]
        return pa.array(texts, pa.binary()) if self._spelling else to_array(self._read, texts)

    @property
    def needs_server(self) -> bool:
        return self._spelling is not None

    def finish(self, values: pa.ChunkedArray, connection: MySQLConnection) -> pa.ChunkedArray:
        """Have the server spell the values that only it can."""
        if not self._spelling:
            return values
        distinct = values.unique().drop_null()
        terms = [f"HEX(CONVERT({self._spelling.format(raw.hex())} USING utf8mb4))" for raw in distinct.to_pylist()]
        step = max(_BYTES_A_STATEMENT // max(map(len, terms), default=1), 1)
        texts: list[bytes] = []
        for start in range(0, len(terms), step):
            [(joined,)] = connection.rows(f"SELECT CONCAT_WS(',', {','.join(terms[start : start + step])})")
            texts += map(bytes.fromhex, joined.split(","))
        if self._family == "char":
            texts = [text.rstrip(b" ") for text in texts]
        return pc.take(to_array(self._read, texts), pc.index_in(values, distinct))

    def _speller(self, stored: Stored) -> Callable[[bytes], bytes]:
        """Return a function from a value's bytes to the text that the server would send for it."""
        family, labels = self._family, self._labels
        if family in _INTEGERS:
            is_signed = "unsigned" not in self._defined.declared
            return lambda raw: b"%d" % int.from_bytes(raw, "little", signed=is_signed)
        if family in ("binary", *_MARIADB_ONLY):
            return lambda raw: raw.ljust(stored.digits, b"\0")
        if family == "char" and not self._spelling:
            return lambda raw: raw.rstrip(b" ")
        if family == "enum":
            return lambda raw: labels[number - 1] if (number := int.from_bytes(raw, "little")) else b""
        if family == "set":
            return lambda raw: b",".join(label for bit, label in enumerate(labels) if raw[bit // 8] >> bit % 8 & 1)
        if family == "decimal":
            return lambda raw: _decimal(raw, stored.digits - stored.scale, stored.scale)
        return _SPELLERS.get(family, bytes)


def _decimal(raw: bytes, whole: int, scale: int) -> bytes:
    """Spell a decimal. It has groups of up to nine digits, and all bits inverted if it is negative."""
    is_negative = raw[0] < 0x80
    raw = bytes([raw[0] ^ 0x80]) + raw[1:]
    if is_negative:
        raw = bytes(byte ^ 0xFF for byte in raw)
    digits, at = b"", 0
    for count in filter(None, (whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9)):
        digits += b"%0*d" % (count, int.from_bytes(raw[at : at + decimal_size(count)], "big"))
        at += decimal_size(count)
    return (b"-0" if is_negative else b"0") + digits[:whole] + (b"." + digits[whole:] if scale else b"")


def _date(raw: bytes) -> bytes:
    bits = int.from_bytes(raw, "little")
    return b"%04d-%02d-%02d" % (bits >> 9, bits >> 5 & 15, bits & 31)


def _clock(bits: int, fraction: bytes) -> bytes:
    microseconds = int.from_bytes(fraction, "big") * 100 ** (3 - len(fraction))
    return b"%02d:%02d:%02d.%06d" % (bits >> 12, bits >> 6 & 63, bits & 63, microseconds)


def _time(raw: bytes) -> bytes:
    bits = int.from_bytes(raw[:3], "big") - 2**23
    return _clock(bits, raw[3:]) if bits >= 0 else b"a negative time"


def _datetime(raw: bytes) -> bytes:
    bits = int.from_bytes(raw[:5], "big") - 2**39
    return b"%04d-%02d-%02d " % (*divmod(bits >> 22, 13), bits >> 17 & 31) + _clock(bits % 2**17, raw[5:])


def _timestamp(raw: bytes) -> bytes:
    if not any(raw):
        return b"0000-00-00 00:00:00"
    at = datetime.fromtimestamp(int.from_bytes(raw[:4], "big"), UTC)
    return f"{at:%Y-%m-%d} ".encode() + _clock(at.hour << 12 | at.minute << 6 | at.second, raw[4:])


_SPELLERS: dict[str, Callable[[bytes], bytes]] = {
    "bit": lambda raw: b"%d" % int.from_bytes(raw, "big"),
    "year": lambda raw: b"%d" % (raw[0] and raw[0] + 1900),
    "date": _date,
    "time": _time,
    "datetime": _datetime,
    "timestamp": _timestamp,
}
