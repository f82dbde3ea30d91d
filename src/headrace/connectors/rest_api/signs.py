"""Finds the signs in a response that more rows exist than were read, by the words in its keys and headers."""

import re
from collections.abc import Collection, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any

from headrace.classes import dataclass
from headrace.connectors.rest_api.documents import words_of
from headrace.connectors.rest_api.page import Page

_DEPTH = 5
_ANY_STRATEGY = "strategy: offset, page_number or cursor, as the API takes"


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


COUNTS = (Kind.PAGES, Kind.TOTAL, Kind.COUNT)

_ROWS = "(?:results?|items?|records?|rows?|entries|entry|elements?|hits?|matches|objects?|docs?|documents?|data|@)"
_POINTER = "(?:cursor|url|uri|link|href|offset|token|key|marker|id|start|startkey|index|number|num|no|path|after)"
_NAMES = {
    Kind.NEXT: rf"next(page|batch|{_ROWS})?{_POINTER}{{0,2}}|(next)?(continuation|continue|resumption){_POINTER}?"
    r"|next(?!sync|delta)\w*(cursor|token|marker|position|(max|min|since|after)id)|lastevaluatedkey",
    Kind.MORE: rf"(has|is)?(more|next|additional)(pages?|{_ROWS})?(available|exists?|remaining|in\w+)?"
    rf"|remaining(count|pages|{_ROWS})|(pages|{_ROWS})(remaining|left)",
    Kind.LAST: rf"(is)?(last|final)(page|batch)?|(is)?endof(stream|list|{_ROWS})|nomore{_ROWS}?",
    Kind.CUT: rf"(is|was|{_ROWS})?(truncated|incomplete|partial){_ROWS}?|exceeded\w*limit|limit(exceeded|reached)",
    Kind.DONE: rf"(is|all|list|job|query|{_ROWS})?(done|completed?|finished)",
    Kind.PAGES: r"(total|num|nb|n|numberof|totalnumberof|max)?pages|(total)?pages?count|pagestotal|totalpage"
    r"|(last|max)page(number)?",
    Kind.TOTAL: rf"total(num|numberof)?{_ROWS}?(count|size|available|found|value)?|{_ROWS}total(count)?|counttotal"
    r"|numfound|found|fullcount",
    Kind.COUNT: rf"{_ROWS}?count|(num|nb|numberof){_ROWS}",
    Kind.TOKEN: r"(end|after|page|paging|pagination)?cursor|(starting|search)?after(key|id|token|url)?"
    r"|(page|paging|pagination)(token|key)|scrollid|bookmark|marker|offset",
}
"""The names of each kind, in small letters with nothing between the words. `@` is the name of the rows."""
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _NAMES.items()}
_OTHER_SUBJECT = re.compile(
    r"rate ?limit|quota|usage|cost|credit|billing|price|amount|facet|\bagg|shard|timing|\btime\b|duration|\bprev"
    r"|\berror|cache|retry|\brequest\b|\bparams\b"
)
_ABOUT_PAGES = re.compile(r"meta|pag(e|ing|ination)|link|info|cursor|total|^$")
_CONTENT_RANGE = re.compile(r"(?:\d+-\d+|\*)/(\d{1,18})$")


@dataclass(frozen=True)
class Sign:
    """A key or a header that speaks of the rows as a whole."""

    kind: Kind
    name: str
    value: Any
    in_header: bool = False

    def __str__(self) -> str:
        where = f"a {self.name} header" if self.in_header else f"'{self.name}'"
        return f"{where} ({self.value})" if self.is_count else where

    @property
    def is_count(self) -> bool:
        return self.kind in COUNTS

    @property
    def is_pointer(self) -> bool:
        return self.kind in (Kind.NEXT, Kind.TOKEN)

    @property
    def hint(self) -> str:
        """Names the keys that would follow it."""
        return paging_hint(self._keys())

    def _keys(self) -> str:
        if self.in_header and self.name == "Link":
            return "strategy: link_header"
        if self.is_pointer:
            is_link = bool(re.match(r"https?://|[/?]|\S*\?\w+=", str(self.value)))
            key = "cursor_header" if self.in_header else "next_link_path" if is_link else "cursor_path"
            keys = f"strategy: {'next_link' if is_link else 'cursor'}, {key}: {self.name}"
            return keys if is_link else f"{keys}, and the 'cursor_param' that the API takes"
        if self.kind == Kind.PAGES:
            return "strategy: page_number" + ("" if self.in_header else f", total_pages_path: {self.name}")
        keys = _ANY_STRATEGY
        if self.in_header or self.kind in (Kind.LAST, Kind.DONE):
            return keys
        return f"{keys}, with {'total_path' if self.is_count else 'has_more_field'}: {self.name}"


class Signs:
    """What a page says of the rows as a whole. The fields of its rows say nothing."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._path = page.path or ""
        self._noun = words_of(self._path.rpartition(".")[2]).replace(" ", "").removesuffix("s")
        self._found = list(self._in_headers())
        if page.path and isinstance(page.answer.document, dict):
            self._found += self._in_object(page.answer.document, "", "")

    @property
    def says_last(self) -> bool:
        """Whether a flag says that this is the last page."""
        return any((sign.kind, sign.value) in ((Kind.MORE, False), (Kind.LAST, True)) for sign in self._found)

    @property
    def has_no_next(self) -> bool:
        """Whether it is flagged as the last page, or its place for the next page is empty."""
        return self.says_last or any(sign.kind == Kind.NEXT and not sign.value for sign in self._found)

    def states(self, rows: int) -> bool:
        """Whether its total is this number of rows."""
        return any(sign.kind == Kind.TOTAL and sign.value == rows for sign in self._found)

    def of_more(self, rows: int, pages: int, kinds: Collection[Kind]) -> Sign | None:
        """Return the most telling sign, among these kinds, of more than so many rows and pages."""
        says_last = self.says_last
        sent = self._page.url.params.values()

        def tells_of_more(sign: Sign) -> bool:
            if sign.is_pointer:
                return bool(sign.value) and not says_last and str(sign.value) not in sent
            if sign.is_count:
                return bool(sign.value > (max(pages, 1) if sign.kind == Kind.PAGES else rows))
            return bool(sign.value == (sign.kind in (Kind.MORE, Kind.CUT)))

        return min(
            (sign for sign in self._found if sign.kind in kinds and tells_of_more(sign)),
            key=lambda sign: sign.kind.value,
            default=None,
        )

    def _in_headers(self) -> Iterator[Sign]:
        headers = self._page.answer.response.headers
        if link := self._page.next_in_header():
            yield Sign(Kind.NEXT, "Link", link, in_header=True)
        stated = headers.get("Content-Range", "").strip()
        if (total := _CONTENT_RANGE.search(stated)) and not stated.lower().startswith("bytes"):
            yield Sign(Kind.TOTAL, "Content-Range", int(total[1]), in_header=True)
        for raw, _ in headers.raw:
            name = raw.decode("latin-1")
            if found := _reading(_header_kinds(name), headers[name]):
                yield Sign(found[0], name, found[1], in_header=True)

    def _in_object(self, holder: dict[str, Any], path: str, parent: str) -> Iterator[Sign]:
        """Yield the signs in the object at `path`. `parent` is the words of its key."""
        holds_rows = not path or self._path.startswith(f"{path}.")
        is_about_rows = holds_rows or bool(_ABOUT_PAGES.search(parent))
        if not is_about_rows and ("id" in holder or any(map(_is_list_of_objects, holder.values()))):
            return  # Another record, or another list with its own count.
        for key, value in holder.items():
            name, words = f"{path}.{key}" if path else key, words_of(re.sub(r"^@?\w+[.:]", "", key))
            if name == self._path:
                continue
            if isinstance(value, dict) and value and "lastevaluated" not in words.replace(" ", ""):
                if self._path.startswith(f"{name}.") or (name.count(".") < _DEPTH and not _OTHER_SUBJECT.search(words)):
                    yield from self._in_object(value, name, words)
            elif isinstance(value, list):
                yield from _in_links(value, name)
            elif found := _reading(self._kinds(parent, words), value):
                kind, stated = found
                is_vague = words in ("total", "count", "found") and kind != Kind.PAGES
                if kind in (Kind.TOTAL, Kind.COUNT) and self._page.is_single:
                    continue
                if is_vague and (self._is_amount(holder, stated) or (kind == Kind.COUNT and not is_about_rows)):
                    continue
                # A numeric offset is where this page starts.
                if words != "offset" or not str(value).isdecimal():
                    yield Sign(kind, name, stated)

    def _kinds(self, parent: str, words: str) -> tuple[Kind, ...]:
        """Return what a key may state. That of the object around it may be part of its name, as in `next.href`."""
        name = words.replace(" ", "")
        if len(self._noun) > 2 and not _kinds_of(name):
            name = re.sub(f"{re.escape(self._noun)}s?", "@", name)
        joined = _kinds_of(parent.replace(" ", "") + name) if parent not in ("", "page") else ()
        if parent in ("next", "next page") and name in ("page", "since"):
            return (Kind.NEXT,)
        return joined or _kinds_of(name)

    def _is_amount(self, holder: dict[str, Any], total: int) -> bool:
        """Whether a bare `total` is money or the like: it stands beside a currency, or is the sum of a column."""
        if any(words_of(key) in ("currency", "currency code", "subtotal", "tax") for key in holder):
            return True
        rows = [row for row in self._page.rows if isinstance(row, dict)]
        if not rows or total <= len(rows):
            return False
        keys = (key for key in rows[0] if re.search("amount|price|total|cost|sum|quantity|qty", key.lower()))
        return any(sum(row[key] for row in rows if type(row.get(key)) in (int, float)) == total for key in keys)


def paging_hint(keys: str = _ANY_STRATEGY) -> str:
    return f"In 'pagination', set {keys}. A dataflow calls the strategy 'pagination_type'."


def is_named_as(kind: Kind, path: str) -> bool:
    """Whether the last key of a dotted path is a usual name of this kind."""
    return kind in _kinds_of(words_of(path.rpartition(".")[2]).replace(" ", ""))


def as_count(value: object) -> int | None:
    """Return a whole number from 0 up, which may be written as text."""
    return int(str(value)) if type(value) in (int, str) and re.fullmatch("[0-9]{1,18}", str(value)) else None


@lru_cache(maxsize=1024)
def _kinds_of(name: str) -> tuple[Kind, ...]:
    return tuple(kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(name))


@lru_cache(maxsize=1024)
def _header_kinds(name: str) -> tuple[Kind, ...]:
    """Return what a header may state. Its name may start with anything, as `X-WP-TotalPages` does."""
    if _OTHER_SUBJECT.search(words_of(name)):
        return ()
    words = words_of(name).split()
    kinds = next(filter(None, (_kinds_of("".join(words[start:])) for start in range(len(words)))), ())
    is_vague = kinds == (Kind.COUNT,) and len(words) > 2 and not re.search(f"{_ROWS}|pagination", words[-2])
    return () if is_vague or (words[-1:] == ["offset"] and Kind.NEXT not in kinds) else kinds


def _reading(kinds: tuple[Kind, ...], value: object) -> tuple[Kind, Any] | None:
    """Return the first of the kinds that the value can be, and the value as that kind."""
    if not kinds:
        return None
    flag = {"true": True, "false": False, "yes": True, "no": False}.get(str(value).lower())
    count = as_count(value)
    for kind in kinds:
        if kind in (Kind.NEXT, Kind.TOKEN):
            if flag is None:
                return kind, None if not value or str(value).lower() in ("0", "-1", "null", "none") else value
        elif kind in COUNTS:
            if count is not None:
                return kind, count
        elif flag is not None:
            return kind, flag
        elif count is not None and kind in (Kind.MORE, Kind.CUT):
            return kind, count > 0
    return None


def _in_links(items: list[Any], name: str) -> Iterator[Sign]:
    """Yield the next link of a list such as `[{"rel": "next", "href": "..."}]`."""
    for number, item in enumerate(items[:10]):
        if isinstance(item, dict) and "next" in (item.get("rel"), item.get("relation")):
            yield from (Sign(Kind.NEXT, f"{name}.{number}.{key}", item[key]) for key in ("href", "url") if key in item)


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
