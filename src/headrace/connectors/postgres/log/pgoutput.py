"""Takes the keys out of the messages of `pgoutput`, in version 1 of its protocol. No other value is decoded."""

from collections.abc import Iterable, Mapping, Sequence
from struct import Struct

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.database.changed_keys import ChangedKeys
from headrace.connectors.database.text import parse
from headrace.connectors.postgres.copy import Chunk
from headrace.connectors.postgres.decode import LEAD

_COPY_HEADER = 19
_ROW_HEADER = 6
"""The number of fields, and the length of the only one."""
_BEGIN, _RELATION, _TRUNCATE = b"BRT"
_CHANGES = frozenset(b"IUD")
_NEW, _TEXT, _NULL = b"Ntn"
_UNCHANGED = object()
"""A large value that an update has left alone, and that only the old key has."""

_int16, _int32 = Struct("!H").unpack_from, Struct("!I").unpack_from
_begin = Struct("!Q8xI").unpack_from

Key = tuple[bytes | None, ...]


@dataclass(frozen=True)
class Listener:
    """Takes the keys of the transactions that commit at `position` or later."""

    columns: Sequence[str]
    position: int
    keys: ChangedKeys


def to_batch(schema: pa.Schema, keys: Sequence[Key]) -> pa.RecordBatch | None:
    """Convert keys from their text. Returns None for a value such as infinity or NaN."""
    try:
        columns = zip(zip(*keys, strict=True), schema.types, strict=True)
        return pa.record_batch([parse(pa.array(texts, pa.string()), kind) for texts, kind in columns], schema)
    except ValueError:
        return None


class KeyDecoder:
    """Gives the changed keys of each table to its listeners."""

    def __init__(self, listeners: Mapping[int, Sequence[Listener]]) -> None:
        self._listeners = listeners
        self._tables: dict[int, list[tuple[Listener, list[int] | None]]] = {}
        """By table, each listener with the places of its columns; None if an old row would not have them."""

    def decode(self, chunks: Iterable[Chunk]) -> Iterable[tuple[int, int]]:
        """Read a binary COPY with one message a row. Yields where each transaction commits, and its id."""
        header, commit = _COPY_HEADER, 0
        for chunk in chunks:
            data, end = bytes(chunk), len(LEAD)
            for length in chunk.lengths:
                start, end, header = end + header + _ROW_HEADER, end + length, 0
                kind = data[start] if start < end else None
                if kind in _CHANGES:
                    for listener, places in self._tables[_int32(data, start + 1)[0]]:
                        if commit >= listener.position:
                            listener.keys.bytes_read += length
                            if not listener.keys.reason:
                                _add_keys(data, start + 5, end, places, listener.keys)
                elif kind == _BEGIN:
                    commit, transaction = _begin(data, start + 1)
                    yield commit, transaction
                elif kind == _RELATION:
                    self._describe(data[start + 1 : end])
                elif kind == _TRUNCATE:
                    self._truncate(data[start + 6 : end], commit)

    def _describe(self, message: bytes) -> None:
        (table,) = _int32(message)
        at = message.index(0, message.index(0, 4) + 1) + 4
        identity, place = {}, 0
        while at < len(message):
            end = message.index(0, at + 1)
            if message[at] & 1:
                identity[message[at + 1 : end].decode()] = place
            at, place = end + 9, place + 1
        self._tables[table] = [
            (
                listener,
                [identity[name] for name in listener.columns] if identity.keys() >= {*listener.columns} else None,
            )
            for listener in self._listeners.get(table, ())
        ]

    def _truncate(self, tables: bytes, commit: int) -> None:
        for at in range(0, len(tables), 4):
            for listener in self._listeners.get(_int32(tables, at)[0], ()):
                if commit >= listener.position:
                    listener.keys.give_up("its table was truncated")


def _add_keys(data: bytes, at: int, end: int, places: list[int] | None, keys: ChangedKeys) -> None:
    """Add the key of the old row, of the new row, or of both. An update that keeps its key may have no old row."""
    if places is None:
        return keys.give_up("the log does not have its key")
    has_old = data[at] != _NEW
    values, at = _values(data, at + 3, _int16(data, at + 1)[0] if has_old else max(places) + 1)
    key = tuple([values[place] for place in places])
    if _UNCHANGED in key:
        return keys.give_up("the log does not have a long value of its key")
    keys.add(key)
    if has_old and at < end:
        new, _ = _values(data, at + 3, max(places) + 1)
        keys.add(tuple([values[place] if new[place] is _UNCHANGED else new[place] for place in places]))


def _values(data: bytes, at: int, count: int) -> tuple[list[object], int]:
    """Return the first values of a row, and where the next begins."""
    values: list[object] = []
    for _ in range(count):
        if data[at] == _TEXT:
            start = at + 5
            at = start + _int32(data, at + 1)[0]
            values.append(data[start:at])
        else:
            values.append(None if data[at] == _NULL else _UNCHANGED)
            at += 1
    return values, at
