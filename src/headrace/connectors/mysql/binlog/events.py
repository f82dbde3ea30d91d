"""Asks the server for its binlog as a replica does, and cuts it into events."""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pymysql
from pymysql.constants import COMMAND, CR

from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.server import explain, number_of

QUERY, ROTATE, FORMAT, TABLE_MAP, XA_PREPARE, PAYLOAD, COMPRESSED_QUERY = 2, 4, 15, 19, 38, 40, 165
FIRST_OFFSET = 4

_HEADER = struct.Struct("<IBIIIH")
"""The time, type, server id, size, end offset and flags of an event."""
_IGNORABLE = 0x80
_NON_BLOCKING = 1
_CANNOT_SEND = 1236
_ZSTD = 0
# Checksums are understood, and so are MariaDB's own events.
_ABILITIES = "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4"


class GapError(Exception):
    """Raised when the binlog does not go on from a place. The message says why, as a clause that follows "as"."""


class Place(NamedTuple):
    """A place in the binlog. Later ones are greater."""

    number: int
    offset: int
    stem: str

    @classmethod
    def of(cls, file: str, offset: str | int) -> "Place":
        stem, _, number = file.rpartition(".")
        return cls(int(number), int(offset), stem)

    @classmethod
    def parse(cls, text: str) -> "Place":
        return cls.of(*text.rsplit(":", 1))

    @property
    def file(self) -> str:
        return f"{self.stem}.{self.number:06}"

    def at(self, offset: int) -> "Place":
        return Place(self.number, offset, self.stem)

    def __str__(self) -> str:
        return f"{self.file}:{self.offset}"


class Dump:
    """The events from one place to the end of the binlog. It uses its connection up.

    Its server id is 0, for which the server ends no other reader's connection.
    """

    def __init__(self, connection: MySQLConnection, start: Place) -> None:
        self._connection = connection
        self.file = start
        """Some place in the file that is being read."""
        self.offset = start.offset
        """Where the last event ends."""
        self.made_at = 0
        """The second in which that file was made."""
        self.follows_start = False
        """Whether the server made that file as it started. Known only if it is read from its first event."""

    @property
    def place(self) -> Place:
        return self.file.at(self.offset)

    def __iter__(self) -> Iterator[tuple[int, int, bytes]]:
        """Yield the type, the offset and the body of each event. A compressed transaction gives those inside it."""
        checksum = 0
        for packet in self._packets():
            time, kind, _, size, end, flags = _HEADER.unpack_from(packet, 1)
            if kind == FORMAT:
                checksum = 4 if packet[-5] else 0
            body = packet[20 : len(packet) - checksum]
            if kind == ROTATE:
                # The server makes one up, with no time, before each file that it sends.
                if not time:
                    self.file = Place.of(body[8:].decode(), int.from_bytes(body[:8], "little"))
                    self.offset = self.file.offset
                continue
            if kind == FORMAT:
                self.made_at, self.follows_start = time, any(body[52:56])
            if end and (kind != FORMAT or self.offset == FIRST_OFFSET):
                # An offset has 32 bits, and a file may be longer.
                self.offset += (end - self.offset + 2**31) % 2**32 - 2**31
            elif not end and kind != FORMAT and not flags & _IGNORABLE:
                self.offset += size
            if kind == PAYLOAD:
                start = self.offset - size
                yield from ((inner, start, content) for inner, content in self._unpacked(body))
            elif not flags & _IGNORABLE:
                yield kind, self.offset - size, body

    def _packets(self) -> Iterator[bytes]:
        connection, driver = self._connection, self._connection.driver
        if self.offset >= 2**32:
            raise GapError("the server cannot send a binlog from beyond 4 GB")
        connection.is_reusable = False
        connection.rows(_ABILITIES)
        request = struct.pack("<IHI", self.offset, _NON_BLOCKING, 0) + self.file.file.encode()
        driver._execute_command(COMMAND.COM_BINLOG_DUMP, request)
        try:
            while (packet := driver._read_packet().get_all_data())[0] == 0:
                self._raise_if_cancelled()
                yield packet
        except pymysql.MySQLError as error:
            if number_of(error) != _CANNOT_SEND:
                raise
            raise GapError(f"the server cannot send its binlog from {self.place} ({explain(error)[:-1]})") from error

    def _unpacked(self, body: bytes) -> Iterator[tuple[int, bytes]]:
        fields: dict[int, int] = {}
        at = 0
        while field := body[at]:
            length, at = packed_number(body, at + 1)
            fields[field], at = packed_number(body, at)[0], at + length
        stream = pa.input_stream(memoryview(body)[at + 1 :], "zstd" if fields[2] == _ZSTD else None, 64 * 1024)
        while header := stream.read(_HEADER.size):
            self._raise_if_cancelled()
            _, kind, _, size, _, flags = _HEADER.unpack(header)
            content = stream.read(size - _HEADER.size)
            if not flags & _IGNORABLE:
                yield kind, content

    def _raise_if_cancelled(self) -> None:
        if self._connection.watch.is_cancelled:
            raise pymysql.OperationalError(CR.CR_SERVER_LOST, "the read was cancelled")


def made_at(connection: MySQLConnection, place: Place) -> int | None:
    """Return the second in which a place's file was made, or None if the place is gone. This uses the connection up."""
    dump = Dump(connection, place)
    try:
        return next((dump.made_at for kind, _, _ in dump if kind == FORMAT), None)
    except GapError:
        return None


def packed_number(data: bytes, at: int) -> tuple[int, int]:
    """Return a number of one to nine bytes, and the offset after it."""
    if (first := data[at]) < 251:
        return first, at + 1
    end = at + {252: 3, 253: 4, 254: 9}[first]
    return int.from_bytes(data[at + 1 : end], "little"), end


def inflated(data: bytes) -> bytes:
    """Return the part of an event that MariaDB has compressed. Its first byte says how many bytes its length takes."""
    return zlib.decompress(data[1 + (data[0] & 7) :])
