"""The names by which APIs speak of their pages, and how the values under them are read."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from headrace.connectors.rest_api.documents import words_of


class Kind(Enum):
    """What a key or a header states."""

    NEXT = auto()
    """The link, token or number of the next page."""
    MORE = auto()
    """A flag that is true while rows are left, or the count of those."""
    LAST = auto()
    """A flag that is true on the last page."""
    CUT = auto()
    """A flag that is true if rows are missing. False does not rule out further pages."""
    DONE = auto()
    """A flag that is false if rows are missing. True does not rule out further pages."""
    PAGES = auto()
    TOTAL = auto()
    COUNT = auto()
    """A count of all rows, or only of those on the page."""
    TOKEN = auto()
    """A cursor, which many APIs also give on their last page."""
    END = auto()
    """The link to the last page."""
    SIZE = auto()
    """The most rows that a page may have."""


COUNTS = (Kind.PAGES, Kind.TOTAL, Kind.COUNT)

_ROWS = "(?:results?|items?|records?|rows?|entries|entry|elements?|hits?|matches|objects?|docs?|documents?|data|@)"
_POINTER = "(?:cursor|url|uri|link|href|offset|token|key|marker|id|start|startkey|index|number|num|no|path|after|range)"
_NAMES = {
    Kind.NEXT: rf"next(page|batch|{_ROWS})?{_POINTER}{{0,2}}|(next)?(continuation|continue|resumption){_POINTER}?"
    r"|next(?!sync|delta)\w*(cursor|token|marker|position|(max|min|since|after)id)|lastevaluatedkey",
    Kind.MORE: rf"(has|is)?(more|next|additional)(pages?|{_ROWS})?(available|exists?|remaining|in\w+)?"
    rf"|remaining(count|pages|{_ROWS})|(pages|{_ROWS})(remaining|left)",
    Kind.LAST: rf"(is)?(last|final)(page|batch)?|(is)?endof(stream|list|{_ROWS})|nomore{_ROWS}?|eof",
    Kind.CUT: rf"(is|was|{_ROWS})?(truncated|incomplete|partial){_ROWS}?|exceeded\w*limit|limit(exceeded|reached)",
    Kind.DONE: rf"(is|all|list|job|query|{_ROWS})?(done|completed?|finished)",
    Kind.PAGES: r"(total|num|nb|n|numberof|totalnumberof)?pages|(total)?pages?count|pagestotal|totalpage"
    r"|(last|max)page(number)?",
    Kind.TOTAL: rf"total(num|numberof)?{_ROWS}?(count|size|available|found)?|{_ROWS}total(count)?|counttotal"
    r"|numfound|found|fullcount",
    Kind.COUNT: rf"{_ROWS}?count|(num|nb|numberof){_ROWS}",
    Kind.TOKEN: r"(end|after|page|paging|pagination)?cursor|(starting|search)?after(key|id|token|url)?"
    r"|(page|paging|pagination)(token|key)|scrollid|skiptoken|bookmark|marker|offset",
    Kind.END: r"last(page)?(url|uri|link|href)?",
    Kind.SIZE: rf"{_ROWS}?perpage|page(size|limit)|limit|max{_ROWS}",
}
"""The names of each kind, in small letters with nothing between the words. `@` is the name of the rows."""
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _NAMES.items()}
OTHER_SUBJECT = re.compile(
    r"rate ?limit|quota|usage|cost|credit|billing|price|amount|facet|\bagg|shard|timing|\btime\b|duration|\bprev"
    r"|\berror|cache|retry|\brequest\b|\bparams\b|\bfilter|^query$|expires"
)


def is_named_as(path: str | None, *kinds: Kind) -> bool:
    """Whether the last key of a dotted path is a usual name of one of these kinds."""
    return not set(kinds).isdisjoint(kinds_of(words_of((path or "").rpartition(".")[2]).replace(" ", "")))


def as_count(value: object) -> int | None:
    """Return a whole number from 0 up, which may be written as text."""
    return int(str(value)) if type(value) in (int, str) and re.fullmatch("[0-9]{1,18}", str(value)) else None


@lru_cache(maxsize=1024)
def kinds_of(name: str) -> tuple[Kind, ...]:
    """Return what a key may state, by its name in small letters with nothing between the words."""
    return tuple(kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(name))


@lru_cache(maxsize=1024)
def kinds_of_header(name: str) -> tuple[Kind, ...]:
    """Return what a header may state. Its name may start with anything, as `X-WP-TotalPages` does."""
    if OTHER_SUBJECT.search(words_of(name)):
        return ()
    words = words_of(name).split()
    kinds = next(filter(None, (kinds_of("".join(words[start:])) for start in range(len(words)))), ())
    is_vague = kinds in ((Kind.COUNT,), (Kind.SIZE,)) and len(words) > 2
    is_vague = is_vague and not re.search(f"{_ROWS}|pagination", words[-2])
    return () if is_vague or (words[-1:] == ["offset"] and Kind.NEXT not in kinds) else kinds


def read_as(kinds: tuple[Kind, ...], value: object) -> tuple[Kind, Any] | None:
    """Return the first of the kinds that the value can be, and the value as that kind."""
    if not kinds:
        return None
    flag = {"true": True, "false": False, "yes": True, "no": False, "y": True, "n": False}.get(str(value).lower())
    count = as_count(value)
    for kind in kinds:
        if kind in (Kind.NEXT, Kind.TOKEN):
            if flag is None:
                return kind, None if not value or str(value).lower() in ("0", "-1", "null", "none") else value
        elif kind == Kind.END:
            if isinstance(value, str) and "?" in value:
                return kind, value
        elif kind in (*COUNTS, Kind.SIZE):
            if count is not None:
                return kind, count
        elif flag is not None:
            return kind, flag
        elif count is not None and kind in (Kind.MORE, Kind.CUT):
            return kind, count > 0
    return None
