"""Turns what a library or a storage raises into an error with a hint."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.connectors.shared.waiting import timeout_hint
from headrace.errors import Code, HeadraceError, RunError

_WORDS = {
    Code.READ_FAILED: ("read", "Check the catalog's options, the permissions, and that the table is not damaged."),
    Code.WRITE_FAILED: ("written", "Check the permissions and the free space, and run again."),
}


@contextmanager
def reported(code: Code, location: str) -> Iterator[None]:
    """The libraries' errors have no common base: they come from Rust, SQLAlchemy, HTTP clients and parsers."""
    try:
        yield
    except HeadraceError:
        raise
    except Exception as error:
        verb, hint = _WORDS[code]
        detail = " ".join(str(error).split())[:600] or type(error).__name__
        raise RunError(code, f"{location} could not be {verb}: {detail}", timeout_hint(error) or hint) from error
