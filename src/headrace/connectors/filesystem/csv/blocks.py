"""A text file as UTF-8, in blocks: decompressed, decoded and without a byte-order mark."""

import codecs
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import PurePosixPath

import pyarrow as pa

from headrace.connectors.datafiles.contents import DataFile
from headrace.errors import Code, Diagnostic, RunError, warning

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
WESTERN = "cp1252"

_FIRST_BLOCK_BYTES = 1 << 18
_BLOCK_BYTES = 1 << 22
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_UTF8_LETTER = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x82][\x80-\xbf]")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}")


def compression_of(name: str) -> str | None:
    return COMPRESSIONS.get(PurePosixPath(name).suffix.lower())


class Text:
    """Unless it is given or marked, the encoding is UTF-8, or Windows-1252 if the first other bytes are not UTF-8."""

    def __init__(self, file: DataFile, encoding: str | None, count_bytes: Callable[[int], None] = lambda _: None):
        self.file = file
        self.encoding = encoding and codecs.lookup(encoding).name
        self.assumed_western = False
        self._count_bytes = count_bytes

    def blocks(self) -> Generator[bytes, None, None]:
        with closing(self._raw()) as raw:
            first = self._unmarked(next(raw, b""))
            decoder: codecs.IncrementalDecoder | None = None
            position = 0
            for block in chain([first] if first else [], raw, [b""]):
                if not (
                    self.encoding in (None, "utf-8") and block.isascii() and not (decoder and decoder.getstate()[0])
                ):
                    decoder = decoder or codecs.getincrementaldecoder(self._choose(block))()
                    block = self._decode(decoder, block, position)
                position += len(block)
                if block:
                    yield block

    def warnings(self) -> list[Diagnostic]:
        """About the blocks that were read."""
        message = f"{self.file.label} is not UTF-8, and was read as Windows-1252."
        return [warning(Code.FILE_DETECTED, message, "To say which it is, set `encoding`.")] * self.assumed_western

    def line_at(self, position: int) -> int:
        """The line, counted from 1, that holds this byte of the blocks."""
        line, after_return = 1, False
        with closing(Text(self.file, self.encoding).blocks()) as blocks:
            while position > 0 and (block := next(blocks, b"")[:position]):
                line += count_lines(block) - (after_return and block.startswith(b"\n"))
                position, after_return = position - len(block), block.endswith(b"\r")
        return line

    def _raw(self) -> Generator[bytes, None, None]:
        with self.file.open() as stored:
            compression = compression_of(self.file.path)
            stream = pa.CompressedInputStream(stored, compression) if compression else stored
            counted = 0
            for size in _block_sizes():
                block = stream.read(size)
                self._count_bytes(stored.tell() - counted)
                counted = stored.tell()
                if not block:
                    return
                yield block

    def _unmarked(self, first: bytes) -> bytes:
        for mark, encoding in _MARKS.items():
            if first.startswith(mark):
                self.encoding = encoding
                return first.removeprefix(mark)
        if self.encoding in (None, "utf-16"):
            even, odd = first[0:512:2], first[1:512:2]
            if 2 * odd.count(0) > len(odd) or 2 * even.count(0) > len(even):
                self.encoding = "utf-16-le" if odd.count(0) > even.count(0) else "utf-16-be"
        return first

    def _choose(self, block: bytes) -> str:
        if self.encoding is None:
            try:
                codecs.utf_8_decode(block, "strict", False)
                self.encoding = "utf-8"
            except UnicodeDecodeError:
                self.assumed_western = not _UTF8_LETTER.search(block)
                self.encoding = WESTERN if self.assumed_western else "utf-8"
        return self.encoding

    def _decode(self, decoder: codecs.IncrementalDecoder, block: bytes, position: int) -> bytes:
        if self.assumed_western and (odd := _UTF8_LETTER.search(block) or _NOT_WESTERN.search(block)):
            raise self._undecodable(position, block[: odd.start()], "neither UTF-8 nor Windows-1252")
        try:
            return decoder.decode(block, final=not block).encode()
        except UnicodeError as error:
            before = block[: getattr(error, "start", 0)]
            raise self._undecodable(position, before, f"not {self.encoding}") from error

    def _undecodable(self, position: int, before: bytes, problem: str) -> RunError:
        line = self.line_at(position) + count_lines(before.decode(self.encoding or "utf-8", "replace").encode())
        return RunError(
            Code.BAD_FILE,
            f"{self.file.label}, line {line}: the text is {problem}.",
            "Set `encoding`, such as windows-1251 or shift_jis, or save the file as UTF-8.",
        )


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def _block_sizes() -> Iterator[int]:
    """The first is small, as a sample or a limit often needs no more."""
    yield _FIRST_BLOCK_BYTES
    while True:
        yield _BLOCK_BYTES
