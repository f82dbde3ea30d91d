"""Joins text files of JSON into one, without reading a value."""

from collections.abc import Iterable, Iterator

from headrace.connectors.filesystem.csv.blocks import TextFile


def joined_lines(files: Iterable[TextFile]) -> Iterator[bytes]:
    """Yield the blocks of one file with the lines of all."""
    for file in files:
        block = b"\n"
        for block in file.blocks():
            yield block
        if not block.endswith(b"\n"):
            yield b"\n"


def joined_arrays(files: Iterable[TextFile]) -> Iterator[bytes]:
    """Yield the blocks of one array with the items of all. Each file is a valid array that has an item."""
    opening = b"["
    for file in files:
        held, is_open = b"", False
        for block in file.blocks():
            text = held + block
            if not is_open:
                if not (text := text.lstrip()):
                    continue
                text, opening, is_open = opening + text[1:], b",", True
            # The last bracket so far may be the one that closes the array.
            end = len(text.rstrip().removesuffix(b"]").rstrip())
            yield text[:end]
            held = text[end:]
    yield b"\n]\n" if opening == b"," else b"[\n]\n"
