"""The numbered steps that bring a stored checkpoint up to the newest format.

A checkpoint is upgraded in memory when it is read, and stored in the newest format by the next commit.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Document: TypeAlias = dict[str, Any]

MIGRATIONS: dict[int, Callable[[Document], Document]] = {
    2: dict,  # It only adds fields.
}
"""By format, from 2 on: the function that makes its JSON from that of the format before. None ever changes."""


def newest_format() -> int:
    return max(MIGRATIONS)


def upgraded(document: Document) -> Document:
    """Apply, in order, each migration that the document has not had."""
    for number in range(document["format"] + 1, newest_format() + 1):
        document = MIGRATIONS[number](document) | {"format": number}
    return document
