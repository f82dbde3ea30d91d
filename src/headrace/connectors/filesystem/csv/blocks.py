"""A text file as UTF-8, in blocks: decompressed, decoded and without a byte-order mark."""

import codecs
import json
import math
import re
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from itertools import chain, repeat
from pathlib import PurePosixPath

import pyarrow as pa

from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.s3 import is_s3
from headrace.connectors.filesystem.options import LOSSY_UTF_8, ReaderOptions
from headrace.errors import Code, Diagnostic, RunError, warning

COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}

SET_ENCODING = "Set `encoding`, such as windows-1251 or shift_jis, or save the file as UTF-8."
UNDECODABLE = b"\xff"
"""No UTF-8 has this byte. In the blocks of a lenient pass it stands for bytes that are not of the file's encoding."""

_FIRST_BLOCK_BYTES = 1 << 18
"""Small, as a sample or a limit often needs no more."""
_BLOCK_BYTES = 1 << 22
_LOOK_AHEAD_BYTES = 1 << 12
_CUT_LETTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{0,2}\Z")
_NOT_WESTERN = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x82][\x80-\xbf]|[\x80-\xff]{4}|\xff[\x80-\xff]")
_NOT_ASCII_LINE = re.compile(rb"[\x80-\xff][^\r\n]*")
_END_OF_FILE = re.compile(rb"(?<![^\r\n])\x1a+[\r\n]*\Z|\x1a+\Z")
"""Ctrl-Z, with which DOS programs end a file."""

codecs.register_error("headrace.mark", lambda error: ("\udcff", getattr(error, "end", 0)))


def compression_of(name: str) -> str | None:
    return COMPRESSIONS.get(PurePosixPath(name).suffix.lower())


def is_large(file: DataFile) -> bool:
    """Whether a file has more bytes than a sample takes."""
    return file.size > _FIRST_BLOCK_BYTES


class TextFile:
    """One pass over a text file. Unless it is given or marked, the first block that is not ASCII tells the encoding.

    Bytes that are not of the encoding are an error, or `UNDECODABLE` if the pass is `lenient`.
    """

    def __init__(
        self,
        file: DataFile,
        encoding: str | None,
        count_bytes: Callable[[int], None] = lambda _: None,
        *,
        lenient: bool = False,
    ) -> None:
        self.file = file
        self._given, self._lenient = encoding, lenient
        self._compression = file.compression or compression_of(file.path)
        self.encoding = encoding and codecs.lookup("utf-8" if encoding == LOSSY_UTF_8 else encoding).name
        self._is_unnamed = encoding is None
        self._count_bytes = count_bytes

    @property
    def _is_guessed(self) -> bool:
        return self._is_unnamed and self.encoding == "cp1252"

    @property
    def is_small(self) -> bool:
        """Whether the first block is all of it."""
        return self.file.size <= _FIRST_BLOCK_BYTES and not self._compression

    def again(self) -> "TextFile":
        """Return another pass over the file, whose bytes are not counted."""
        return TextFile(self.file, self._given, lenient=self._lenient)

    def blocks(self) -> Generator[bytes, None, None]:
        held = b""
        with closing(self._decoded()) as decoded:
            for block in decoded:
                block, held = held + block, b""
                if b"\x1a" in block[-3:] and (mark := _END_OF_FILE.search(block, max(0, len(block) - 1024))):
                    block, held = block[: mark.start()], mark[0]
                if block:
                    yield block

    def _decoded(self) -> Generator[bytes, None, None]:
        with closing(self._raw()) as raw:
            first = next(raw, b"")
            if (marked := json.detect_encoding(first)) in ("utf-8-sig", "utf-16", "utf-32"):
                self.encoding = marked.removesuffix("-sig")
            elif self.encoding in (None, "utf-16") and _may_be_wide(first[:512], self.encoding):
                self.encoding = _encoding_of(first[:512], "utf_16_le", "utf_16_be")
            decoder: codecs.IncrementalDecoder | None = None
            position = 0
            for block in chain(filter(None, [first.removeprefix(codecs.BOM_UTF8)]), raw, [b""]):
                is_inside_letter = decoder and decoder.getstate()[0]
                if is_inside_letter or not self._needs_no_decoding(block):
                    if self.encoding is None:
                        self.encoding = self._guess(block[:-3] + _CUT_LETTER.sub(b"", block[-3:]))
                    decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                    block = self._decode(decoder, block, position)
                position += len(block)
                if block:
                    yield block

    def warnings(self) -> list[Diagnostic]:
        """Return the warnings about the blocks that were read."""
        message = f"{self.file.label} is not UTF-8, and was read as Windows-1252."
        return [warning(Code.FILE_DETECTED, message, "To say which it is, set `encoding`.")] if self._is_guessed else []

    def line_at(self, position: int) -> int:
        """The line, counted from 1, that holds this byte of the blocks."""
        line, after_return = 1, False
        with closing(self.again().blocks()) as blocks:
            while position > 0 and (block := next(blocks, b"")[:position]):
                line += count_lines(block.removeprefix(b"\n") if after_return else block)
                position, after_return = position - len(block), block.endswith(b"\r")
        return line

    def _guess(self, block: bytes) -> str:
        """Choose UTF-8 or Windows-1252. A few bad lines do not decide, so that they are the ones that are blamed."""
        encoding = _encoding_of(block)
        if is_utf_8(block):
            return encoding
        lines = _NOT_ASCII_LINE.findall(block)
        others = [line for line in lines if not is_utf_8(line)]
        western = sum(not _NOT_WESTERN.search(line) for line in others)
        if 2 * (len(others) - western) > max(count_lines(block), 2):
            # The whole file is in another code page.
            self._lenient = False
            return encoding
        return encoding if 2 * western > len(lines) else "utf-8"

    def _needs_no_decoding(self, block: bytes) -> bool:
        if self.encoding in (None, "utf-8") and block.isascii():
            return True
        if self.encoding == "utf-8":
            # Unlike Python's decoder, this copies nothing, and lets other threads run.
            with suppress(pa.ArrowInvalid):
                as_binary(block).cast(pa.string())
                return True
        return False

    def _raw(self) -> Generator[bytes, None, None]:
        with self.file.open() as stored:
            compression = self._compression
            stream = pa.CompressedInputStream(stored, compression) if compression else stored
            counted, can_look_ahead = 0, not (compression or is_s3(self.file.storage))
            for size in chain([_FIRST_BLOCK_BYTES], repeat(_BLOCK_BYTES)):
                if can_look_ahead and counted and counted + size < self.file.size:
                    # A block that ends with a line is mostly a chunk of rows as it is, which spares copying it.
                    size += stored.read_at(_LOOK_AHEAD_BYTES, counted + size).find(b"\n") + 1
                    stored.seek(counted)
                block = stream.read(size)
                self._count_bytes(stored.tell() - counted)
                counted = stored.tell()
                if not block:
                    return
                yield block

    def _decode(self, decoder: codecs.IncrementalDecoder, block: bytes, position: int) -> bytes:
        if self._given == LOSSY_UTF_8:
            decoder.errors = "replace"
        elif self._lenient:
            decoder.errors = "headrace.mark"
            # 0x81 is no letter of Windows-1252.
            marked = _NOT_WESTERN.sub(b"\x81", block) if self._is_guessed else block
            return decoder.decode(marked, final=not block).encode(errors="surrogateescape")
        try:
            # Windows-1252 takes nearly any bytes, so a guess is refused at a sign of UTF-8 or of another code page.
            if self._is_guessed and (odd := _NOT_WESTERN.search(block)):
                block.decode()
                raise UnicodeDecodeError("cp1252", block, odd.start(), odd.end(), "not Western")
            return decoder.decode(block, final=not block).encode()
        except UnicodeError as error:
            decoder.errors = "replace"
            before = decoder.decode(block[: error.start]).encode() if isinstance(error, UnicodeDecodeError) else b""
            expected = "utf-8 or Windows-1252" if self._is_guessed else self.encoding
            place = f"{self.file.label}, line {self.line_at(position) + count_lines(before)}"
            hint = f"{SET_ENCODING} To set aside a few such rows, set `on_bad_row`."
            raise RunError(Code.BAD_FILE, f"{place}: the text is not {expected}.", hint) from error


def text_of_file(
    file: DataFile, options: ReaderOptions, count_bytes: Callable[[int], None] = lambda _: None
) -> TextFile:
    """Start a pass over a file of a source."""
    return TextFile(file, options.encoding, count_bytes, lenient=options.sets_rows_aside)


def _may_be_wide(start: bytes, encoding: str | None) -> bool:
    """Whether a text with no mark may be UTF-16. A few NUL bytes after a first line that has none are damage."""
    first_line = re.match(rb"[^\r\n]*[\r\n]?.?", start)
    return b"\0" in (start if encoding or not first_line else first_line[0])


def is_utf_8(data: bytes | bytearray) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _encoding_of(sample: bytes, *wide: str) -> str:
    """Choose the encoding of a text with no mark: one of `wide`, UTF-8 or Windows-1252."""
    from charset_normalizer import from_bytes

    found = from_bytes(sample, cp_isolation=[*wide, "utf_8", "cp1252"], threshold=math.inf, preemptive_behaviour=False)
    ranked = [codecs.lookup(match.encoding).name for match in found] or ["utf-8"]
    # The library ranks Windows-1252 above valid UTF-8 in some texts with many symbols.
    return "utf-8" if ranked[0] == "cp1252" and "utf-8" in ranked else ranked[0]


def as_binary(data: bytes | memoryview) -> pa.Array:
    """Return an array with `data` as its one value. Nothing is copied."""
    offsets = pa.array([0, len(data)], pa.int32()).buffers()[1]
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
