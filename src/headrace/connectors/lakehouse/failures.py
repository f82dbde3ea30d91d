"""Turns what a library or a storage raises into an error with a hint."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.connectors.waiting import timeout_hint
from headrace.errors import Code, HeadraceError, RunError

_WORDS = {
    Code.READ_FAILED: ("read", "Check the catalog's options, the permissions, and that the table is not damaged."),
    Code.WRITE_FAILED: ("written", "Check the permissions and the free space, and run again."),
}


@contextmanager
def reported(code: Code, location: str) -> Iterator[None]:
    """Turn any error into a RunError. Those of Rust, SQLAlchemy, HTTP clients and parsers have no common base."""
    try:
        yield
    except HeadraceError:
        raise
    except Exception as error:
        verb, hint = _WORDS[code]
        if "Out of Memory" in str(error):
            hint = "Raise --memory-limit, or make room in the folder that TMPDIR names."
        message = f"{location} could not be {verb}: {one_line(error)}"
        raise RunError(code, message, timeout_hint(error) or hint) from error


def one_line(error: Exception) -> str:
    """The error's message in one short line, without the colour codes that deltalake puts into it."""
    return " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:600] or type(error).__name__
