"""The errors of lakehouse tables: what Headrace refuses, and what a library or a storage raises, with a hint."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from headrace.connectors.waiting import timeout_hint
from headrace.contract import Options, TableRef, parse_options
from headrace.errors import Code, HeadraceError, ProjectError, RunError

_LOG = logging.getLogger("headrace")
_OFTEN_MS = 5 * 60 * 1000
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


@contextmanager
def upkeep(failure: str) -> Iterator[None]:
    """Turn any error into a warning that starts with `failure`. The commit stands, and a later one tries again."""
    try:
        yield
    except Exception as error:
        _LOG.warning("%s: %s", failure, one_line(error))


def warn_of_history(location: str, commits_ms: Sequence[int], unset: Sequence[str]) -> None:
    """Warn that a table lacks properties that limit its history, if the times of its latest commits are close."""
    if max(commits_ms) - min(commits_ms) < _OFTEN_MS * (len(commits_ms) - 1):
        _LOG.warning("%s is written often, and its history keeps growing: set %s on it", location, " and ".join(unset))


def one_line(error: Exception) -> str:
    """The error's message in one short line, without the colour codes that deltalake puts into it."""
    return " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:600] or type(error).__name__


def check_reference(ref: TableRef, parts: Sequence[str], subject: str) -> None:
    """Refuse a query, options, and name `parts` that as folders would leave the catalog or enter a table's log."""
    if ref.query is not None or ref.function is not None:
        hint = "Name the table in `table`, and put the query in a SQL joint."
        raise ProjectError(Code.UNSUPPORTED, f"A joint on {subject} takes no `query` or `function`.", hint)
    parse_options(Options, ref.options, f"a joint on {subject}")
    for part in parts:
        if part in ("", ".", "..", "_delta_log", "_headrace") or {"/", "\0"} & set(part):
            hint = "Use plain names, which stay inside the catalog when they become folders."
            raise ProjectError(Code.BAD_SETTING, f"'{part}' cannot be part of the name of {subject}.", hint)


def unsupported(location: str, feature: str, hint: str) -> RunError:
    return RunError(Code.UNSUPPORTED, f"{location} uses {feature}, which Headrace does not support here.", hint)


def conflict(location: str, what: str) -> RunError:
    return RunError(Code.CONFLICT, f"{location} {what}.", "Nothing was written. Run again.")


class Overtaken(Exception):
    """Another commit came first."""
