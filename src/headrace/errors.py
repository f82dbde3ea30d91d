"""Diagnostics: a code, a place, what is wrong and how to fix it."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from enum import StrEnum
from typing import Literal, Self

from headrace.classes import dataclass
from headrace.secrets import redact


class Code(StrEnum):
    """Every code that Headrace reports. docs/errors.md explains each."""

    SOURCE_MANY_TABLES = "RVT-760"
    SOURCE_WITH = "RVT-761"
    SOURCE_SUBQUERY = "RVT-762"
    SOURCE_MIXED_FORMS = "RVT-763"
    SOURCE_BAD_FILTER = "RVT-764"
    SOURCE_BAD_COLUMN = "RVT-765"

    USAGE = "HR-100"
    NO_PROJECT = "HR-101"
    BAD_SYNTAX = "HR-102"
    UNKNOWN_KEY = "HR-103"
    BAD_SETTING = "HR-104"
    MISSING_VARIABLE = "HR-105"
    UNKNOWN_NAME = "HR-106"
    DUPLICATE_NAME = "HR-107"
    CYCLE = "HR-108"
    OVER_LIMIT = "HR-109"
    MISSING_EXTRA = "HR-110"
    UNSUPPORTED = "HR-111"
    TAKEN_LITERALLY = "HR-112"
    NO_EFFECT = "HR-113"
    ONLY_TUNES = "HR-114"
    STRICT = "HR-120"
    NO_TESTS = "HR-121"
    UNLIKE_PEER = "HR-122"

    BAD_SQL = "HR-201"
    SOURCE_AGGREGATE = "HR-202"
    SOURCE_WINDOW = "HR-203"
    BAD_LIMIT = "HR-204"
    DUPLICATE_COLUMN = "HR-205"
    SOURCE_CLAUSE = "HR-206"
    UNKNOWN_COLUMN = "HR-207"
    HIDDEN_COLUMN = "HR-208"
    UNKNOWN_TYPES = "HR-209"
    FILTER_TOO_EARLY = "HR-210"

    UNREACHABLE = "HR-301"
    NO_TABLE = "HR-302"
    READ_FAILED = "HR-303"
    BAD_VALUE = "HR-304"
    BAD_FILE = "HR-305"
    AMBIGUOUS = "HR-306"
    QUERY_FAILED = "HR-307"
    ROWS_DIFFER = "HR-320"
    SINK_DIFFERS = "HR-321"
    NOT_COMPARED = "HR-322"
    FILE_DETECTED = "HR-308"
    HIDDEN_ROWS = "HR-309"
    TABLE_GONE = "HR-310"
    OTHER_INSTANT = "HR-311"
    LOG_SETUP = "HR-312"
    LOG_GAP = "HR-313"
    LOG_HELD = "HR-314"
    NOTHING_TO_LOAD = "HR-315"
    CHECK_FAILED = "HR-330"
    ROWS_REJECTED = "HR-331"
    TOO_MANY_REJECTS = "HR-332"
    TEST_FAILED = "HR-340"

    WRITE_FAILED = "HR-401"
    LOSSY_WRITE = "HR-402"
    CONFLICT = "HR-403"
    BAD_CHECKPOINT = "HR-404"
    DUPLICATE_KEY = "HR-405"
    UNKNOWN_OUTCOME = "HR-406"
    SCHEMA_CHANGED = "HR-407"
    TOO_MANY_DELETES = "HR-408"
    EXPRESSION_CHANGED = "HR-409"

    BLIND_TO_TRANSACTIONS = "HR-501"
    BAD_WATERMARK = "HR-502"
    NEEDS_ALL_ROWS = "HR-503"
    PARTIAL_REPLACE = "HR-504"
    FILLED_SINK = "HR-505"
    OTHER_SOURCE = "HR-506"
    FILTER_CHANGED = "HR-507"
    NULL_WATERMARK = "HR-508"
    FUTURE_MARK = "HR-509"
    SHORT_LOOKBACK = "HR-510"
    CANNOT_REPLAY = "HR-511"
    OLD_TRANSACTION = "HR-512"
    SHARED_TABLE = "HR-514"
    EMPTIED_SINK = "HR-515"
    STALE_ROWS = "HR-516"

    SPARK_UNAVAILABLE = "HR-601"
    SPARK_REFUSED = "HR-602"
    SPARK_FAILED = "HR-603"

    INTERRUPTED = "HR-900"
    INTERNAL = "HR-901"


UNREAD_COLUMN = "Headrace did not read the column"
"""Starts the message of the error that stands in for such a column."""


@dataclass(frozen=True)
class Place:
    """A file of the project, relative to it, and a line that counts from 1."""

    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line) if part is not None)

    def down(self, lines: int) -> "Place":
        return Place(self.file, (self.line or 1) + lines)


NOWHERE = Place()

_CAUTIONS = {
    "--full-refresh": "--full-refresh replaces the whole table: rows that the source no longer has, and any history, "
    "are lost.",
    "state set": "Rows up to a mark that is set by hand are never loaded.",
    "--allow-duplicates": "--allow-duplicates may leave rows in the sink twice.",
}
"""What a remedy can cost. Every hint that names the remedy ends with its caution, a connector's hints too."""


@dataclass(frozen=True)
class Diagnostic:
    """An error, a warning or a notice, with secrets masked."""

    code: Code
    message: str
    hint: str | None = None
    place: Place = NOWHERE
    severity: Literal["error", "warning", "notice"] = "error"
    outline: str | None = field(default=None, compare=False, repr=False)
    """The message without any value of a row, for the run history. With None, it keeps only the code and `cause`."""
    cause: str | None = field(default=None, compare=False, repr=False)
    """The kind of exception behind it, such as `UniqueViolation`."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", redact(self.message))
        object.__setattr__(self, "hint", self.hint and redact(_cautioned(self.hint)))
        object.__setattr__(self, "outline", self.outline and redact(self.outline))

    def __str__(self) -> str:
        where = f" {self.place}" if self.place.file else ""
        hint = "\n  hint: " + self.hint.replace("\n", "\n        ") if self.hint else ""
        return f"{self.severity} {self.code}{where}: {self.message}{hint}"

    @property
    def file(self) -> str | None:
        return self.place.file

    @property
    def line(self) -> int | None:
        return self.place.line

    def at(self, place: Place) -> "Diagnostic":
        """Give the diagnostic a place, unless it has one."""
        return self if self.place.file else replace(self, place=place)

    def outlined(self, outline: str | None = None) -> "Diagnostic":
        """Give the diagnostic an outline. With no argument, vouch that message and hint never quote a row's value."""
        return replace(self, outline=outline or self.message)

    def as_warning(self) -> "Diagnostic":
        return replace(self, severity="warning")

    def as_error(self) -> "Diagnostic":
        return replace(self, severity="error")


def _cautioned(hint: str) -> str:
    cautions = [caution for remedy, caution in _CAUTIONS.items() if remedy in hint and redact(caution) not in hint]
    return "\n".join([hint, *cautions])


def warning(code: Code, message: str, hint: str | None = None, place: Place = NOWHERE) -> Diagnostic:
    return Diagnostic(code, message, hint, place, "warning")


def tuning_notice(key: str, place: Place) -> Diagnostic:
    """The notice for a key that only tunes another tool. `with_one_notice` joins those of a project."""
    return Diagnostic(Code.ONLY_TUNES, key, None, place, "notice")


def with_one_notice(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Return the diagnostics, with the tuning notices joined into one, at the place of the first."""
    found = list(diagnostics)
    others = tuple(each for each in found if each.code != Code.ONLY_TUNES)
    if not (notices := [each for each in found if each.code == Code.ONLY_TUNES]):
        return others
    keys = ", ".join(dict.fromkeys(f"'{notice.message}'" for notice in notices))
    message = f"These keys only tune another tool, change no row, and have no effect here: {keys}."
    return (replace(notices[0], message=message), *others)


INTERRUPTED = Diagnostic(
    Code.INTERRUPTED, "Interrupted.", "Sinks that had not committed are as they were. Run it again to go on."
).outlined()


class HeadraceError(Exception):
    """A failure that is explained by its diagnostics, with no need for a traceback."""

    exit_status = 1

    def __init__(self, code: Code, message: str, hint: str | None = None, place: Place = NOWHERE) -> None:
        super().__init__(code, redact(message))
        self.diagnostics: tuple[Diagnostic, ...] = (Diagnostic(code, message, hint, place),)

    @classmethod
    def of(cls, diagnostics: Iterable[Diagnostic]) -> Self:
        found = tuple(diagnostics)
        error = cls(found[0].code, found[0].message)
        error.diagnostics = found
        return error

    def outlined(self, outline: str | None = None) -> Self:
        """Give each diagnostic an outline, as `Diagnostic.outlined` does."""
        self.diagnostics = tuple(found.outlined(outline) for found in self.diagnostics)
        return self

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ProjectError(HeadraceError):
    """The project or the call is invalid; nothing was written."""

    exit_status = 2


class RunError(HeadraceError):
    """The project is valid, but a storage, a value or the engine failed."""


@contextmanager
def located(place: Place) -> Iterator[None]:
    """Give `place` to errors from code that does not know which file it works for. It notes their cause too."""
    try:
        yield
    except HeadraceError as error:
        cause = _cause_of(error)
        error.diagnostics = tuple(replace(found.at(place), cause=found.cause or cause) for found in error.diagnostics)
        raise


def _cause_of(error: BaseException | None) -> str | None:
    """Name the first exception behind `error` that is not Headrace's own. Its text may quote rows, and is left out."""
    while error is not None and type(error).__module__.startswith("headrace."):
        error = error.__cause__ or error.__context__
    if error is None:
        return None
    kind = type(error)
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return os.strerror(error.errno)
    if kind.__module__.startswith("pymysql") and error.args and isinstance(error.args[0], int):
        return f"{kind.__name__} {error.args[0]}"
    return getattr(error, "sqlite_errorname", kind.__name__)


@contextmanager
def diagnosed() -> Iterator[None]:
    """Turn an exception that nothing foresaw into a RunError, with that exception as its cause."""
    try:
        yield
    except HeadraceError:
        raise
    except Exception as error:
        hint = "This is a bug in Headrace. Please report it, with the output of --debug."
        found = Diagnostic(Code.INTERNAL, f"{type(error).__name__}: {error}", hint, cause=_cause_of(error))
        raise RunError.of([found]) from error


class Diagnostics(list[Diagnostic]):
    """Collects problems, so that one compile reports them all."""

    @contextmanager
    def collect(self, place: Place = NOWHERE) -> Iterator[None]:
        try:
            yield
        except ProjectError as error:
            self.extend(found.at(place) for found in error.diagnostics)

    def error(self, code: Code, message: str, hint: str | None, place: Place) -> None:
        self.append(Diagnostic(code, message, hint, place))

    def raise_errors(self) -> None:
        if has_errors(self):
            raise ProjectError.of(self)


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(found.severity == "error" for found in diagnostics)


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for a name that is not among `known`: the nearest one, or else the choices."""
    names = {candidate.lower(): candidate for candidate in known}
    if "," in name and all(part.strip().lower() in names for part in name.split(",")):
        return "Give each name on its own: as an item of a list, or by repeating the flag."
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    if not names:
        return "There is none to choose from."
    shown = list(names.values())
    return f"Choose from: {', '.join(shown[:20])}{', ...' if len(shown) > 20 else ''}."
