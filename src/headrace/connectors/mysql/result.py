"""Reads the rows of a result as Arrow, a block of rows and a column at a time.

A row is one packet: three bytes of length, a sequence number, and the values. Each value is its length and its text.
"""

import struct
from array import array
from collections.abc import Iterator
from itertools import chain, cycle

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.constants import CR

from headrace.batches import BATCH_BYTES
from headrace.connectors.database.select import Batches, Statement
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.decode import from_bytes

_BLOCK_ROWS = 16_384
_BLOCK_BYTES = BATCH_BYTES // 4
_HEADER = 4
_PACKET_START = struct.Struct("<HBBB")
"""A packet's length in two parts, its sequence number, and its first byte."""
_NULL = 0xFB
"""In the place of a value's length. A lower byte is the length itself."""
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}
"""The higher bytes there, and how many bytes of length follow each."""
_END = 0xFE
"""Starts the packet that ends a result, or a row whose first value has 16 MB or more. An error starts with 0xFF."""


class Block:
    """Whole rows, each after a header."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.bounds = array("q", [0])
        """Where each row's header starts, and where the last row ends."""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def add_row(self, values: bytes) -> None:
        self.data += bytes(_HEADER)
        self.data += values
        self.bounds.append(len(self.data))

    def add_packets(self, received: bytes, sequence: int) -> tuple[int, int]:
        """Add the rows at the start of `received`, up to a packet that is for the driver to read.

        That is the last whole one, one of 64 kB or more, one out of sequence, and one that may be no row.
        Returns the number of bytes taken, and the next sequence number. The loop runs for every row, so keep it bare.
        """
        unpack, append, before = _PACKET_START.unpack_from, self.bounds.append, len(self.data)
        last, start = len(received) - _PACKET_START.size, 0
        if last < 0:
            return 0, sequence
        for expected in chain(range(sequence, 256), cycle(range(256))):
            low, high, number, first = unpack(received, start)
            end = start + low + _HEADER
            if end > last or high or number != expected or first >= _END:
                break
            append(before + end)
            start = end
        self.data += memoryview(received)[:start]
        return start, expected


def read_result(connection: MySQLConnection, statement: Statement) -> Batches:
    """Yield the rows of a statement that an unbuffered cursor has run. Between batches, the cursor may be closed."""
    result = connection.driver._result
    while result.unbuffered_active and (block := _read_block(connection)):
        batch = statement.batch(split_columns(block, len(statement.columns)), from_bytes)
        del block  # It may hold a large row.
        yield batch


def _read_block(connection: MySQLConnection) -> Block:
    """Gather rows. The driver reads one packet, and the rows that arrived with it are taken from its buffer.

    So it is the driver that waits for the server, joins the packets of a large row, and raises every error.
    """
    driver, block = connection.driver, Block()
    while len(block.data) < _BLOCK_BYTES and len(block) < _BLOCK_ROWS:
        packet = driver._read_packet()
        if driver._result._check_packet_is_eof(packet):
            driver._result.unbuffered_active, driver._result.connection = False, None
            break
        block.add_row(packet.get_all_data())
        taken, driver._next_seq_id = block.add_packets(connection.peek(), driver._next_seq_id)
        driver._read_bytes(taken)
    return block


def split_columns(block: Block, count: int) -> Iterator[pa.Array]:
    """Yield the bytes of each column's values."""
    data, rows = pa.py_buffer(block.data), len(block)
    octets = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    bounds = pa.Array.from_buffers(pa.int64(), rows + 1, [None, pa.py_buffer(block.bounds)])
    ends = pc.add(bounds[:-1], _number(_HEADER))
    spans = []
    try:
        for _ in range(count):
            starts, ends, is_null = _values_at(octets, ends)
            spans.append((starts, ends, is_null))
    except (pa.ArrowIndexError, pa.ArrowInvalid) as error:
        raise _malformed() from error
    # Arrow trusts the offsets below.
    if not ends.equals(bounds[1:]):
        raise _malformed()

    # Offsets that take turns from the starts and the ends cut the data into values and the gaps between them.
    evens = pa.arange(0, 2 * rows, 2)
    in_turns = pc.inverse_permutation(pa.concat_arrays([evens, pa.arange(1, 2 * rows, 2)]))
    for starts, ends, is_null in spans:
        offsets = pa.concat_arrays([starts, ends]).take(in_turns)
        pieces = pa.Array.from_buffers(pa.large_binary(), 2 * rows - 1, [None, offsets.buffers()[1], data])
        picked = evens if is_null is None else pc.if_else(is_null, _number(None), evens)
        yield pieces.take(picked).cast(pa.binary())


def _values_at(octets: pa.Array, places: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array | None]:
    """Read a length at each place. Returns where the values start and end, and which are NULL if any may be."""
    first = octets.take(places)
    starts, lengths = pc.add(places, _number(1)), first.cast(pa.int64())
    greatest = pc.max(first).as_py()
    if greatest < _NULL:
        return starts, pc.add(starts, lengths), None
    markers = lengths
    is_null = pc.equal(markers, _number(_NULL))
    lengths = pc.if_else(is_null, _number(0), markers)
    for marker, size in _LENGTH_BYTES.items():
        if marker <= greatest:
            is_long = pc.equal(markers, _number(marker))
            lengths = pc.replace_with_mask(lengths, is_long, _integers_at(octets, starts.filter(is_long), size))
            starts = pc.if_else(is_long, pc.add(starts, _number(size)), starts)
    return starts, pc.add_checked(starts, lengths), is_null


def _integers_at(octets: pa.Array, places: pa.Array, size: int) -> pa.Array:
    """Read an integer of `size` bytes at each place, the lowest byte first."""
    total = pa.repeat(_number(0), len(places))
    for byte in reversed(range(size)):
        total = pc.add(pc.multiply_checked(total, _number(256)), octets.take(pc.add(places, _number(byte))))
    return total


def _number(value: int | None) -> pa.Scalar:
    return pa.scalar(value, pa.int64())


def _malformed() -> pymysql.OperationalError:
    return pymysql.OperationalError(CR.CR_MALFORMED_PACKET, "the server sent a row that does not fit its columns")
