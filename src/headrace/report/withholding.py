"""Keeps the values that are to be masked out of errors and warnings, which may arise before the mask applies."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from headrace.errors import Code, Diagnostic, HeadraceError, Place
from headrace.report.outlines import meaning_of
from headrace.run.results import Result
from headrace.run.session import Session
from headrace.spec.model import Masked, SourceJoint
from headrace.sql.quoting import fold

R = TypeVar("R", bound=Result)

_OF_READING = (Code.BAD_VALUE, Code.BAD_FILE, Code.AMBIGUOUS, Code.FILE_DETECTED)
_OF_WHOLE_ROWS = (Code.ROWS_REJECTED, Code.TOO_MANY_REJECTS)
_OF_COMPUTING = (Code.QUERY_FAILED, Code.SPARK_FAILED)
_COLUMN = re.compile(r"[Cc]olumn '([^']*)'")
_FILE = re.compile(r"[^\s:,']+\.\w+(, line \d+)?(?=[:,] )")
_WHY = "The details are withheld, as they may quote a value that is to be masked."


class Withholding:
    """Rewrites the diagnostics of the joints that read a masked source, where they may quote its rows."""

    def __init__(self, session: Session) -> None:
        joints = session.pipeline.joints
        masked = {name: each.masked for name, each in joints.items() if isinstance(each, SourceJoint) and each.masked}
        self._masked = list(masked.values())
        self._by_place: dict[Place, list[Masked]] = {joint.place: [] for joint in joints.values() if masked}
        for source, own in masked.items():
            for name in session.graph.descendants([source]):
                self._by_place[joints[name].place].append(own)

    def __call__(self, found: Diagnostic) -> Diagnostic:
        masked = self._by_place.get(found.place, self._masked)
        if not masked or found.outline == found.message or not _may_quote(found, masked):
            return found
        if found.outline:
            return replace(found, message=found.outline, hint=_WHY)
        message = meaning_of(found)
        if found.code in (*_OF_READING, Code.UNKNOWN_TYPES):
            hidden = {name for own in masked for name in own.columns}
            columns = [name for name in _COLUMN.findall(found.message) if fold(name) in hidden]
            message += f" It concerns the column '{columns[0]}'." if columns else ""
            message = f"{file[0]}: {message}" if (file := _FILE.match(found.message)) else message
        return replace(found, message=message, hint=_WHY)

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        """Rewrite the diagnostics of an error that leaves the block."""
        try:
            yield
        except HeadraceError as error:
            if (shown := tuple(map(self, error.diagnostics))) == error.diagnostics:
                raise
            raise type(error).of(shown) from None


def withheld(session: Session, command: Callable[[Session], R]) -> R:
    """Run a command, and rewrite what it raises, what it returns, and what its failed sinks record."""
    shown = Withholding(session)
    try:
        with shown.in_errors():
            result = command(session)
    finally:
        for failed in session.control.failed.values():
            failed[:] = [replace(sink, diagnostics=tuple(map(shown, sink.diagnostics))) for sink in failed]
    return replace(result, diagnostics=tuple(map(shown, result.diagnostics)))


def _may_quote(found: Diagnostic, masked: list[Masked]) -> bool:
    if found.code in _OF_COMPUTING:
        return any(own.is_computed_on for own in masked) and found.cause != "OutOfMemoryException"
    # `compile` repeats a failed read as the reason why some types are unknown.
    is_of_a_row = found.code == Code.UNKNOWN_TYPES and re.search(r"[Cc]olumn '|line \d| in the row ", found.message)
    if not (found.code in _OF_READING or is_of_a_row):
        return found.code in _OF_WHOLE_ROWS
    # A message about one other column shows only that column's values, unless it goes on to name a masked one.
    text = fold(found.message)
    names_masked = any(name in text for own in masked for name in own.columns)
    return names_masked or not _COLUMN.search(found.message) or " in the row " in text
