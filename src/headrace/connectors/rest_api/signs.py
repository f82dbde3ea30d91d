"""Finds the signs in a response that more rows exist than were read, by the words in its keys and headers."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from headrace.classes import dataclass
from headrace.connectors.rest_api.documents import decode_json, is_list_of_objects, words_of
from headrace.connectors.rest_api.page import Page
from headrace.connectors.rest_api.sign_names import (
    COUNTS,
    OTHER_SUBJECT,
    Kind,
    as_count,
    kinds_of,
    kinds_of_header,
    read_as,
)

_DEPTH = 5
_ANY_STRATEGY = "strategy: offset, page_number or cursor, as the API takes"
_ABOUT_PAGES = re.compile(r"meta|pag(e|ing|ination)|link|info|cursor|total|^$")
_POSITION = re.compile(r"p|page( (number|num|no))?|(page )?offset|start( at| index)?|skip")
_RELATIONS = {"next": Kind.NEXT, "last": Kind.END}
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
        return f"{where} ({self.value})" if self.is_count or self.kind == Kind.SIZE else where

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
        if self.in_header and self.name == "Link" and self.is_pointer:
            return "strategy: link_header"
        if self.is_pointer:
            is_link = bool(re.match(r"https?://|[/?]|\S*\?\w+=", str(self.value)))
            key = "cursor_header" if self.in_header else "next_link_path" if is_link else "cursor_path"
            keys = f"strategy: {'next_link' if is_link else 'cursor'}, {key}: {self.name}"
            return keys if is_link else f"{keys}, and the 'cursor_param' that the API takes"
        if self.kind == Kind.PAGES:
            return "strategy: page_number" + ("" if self.in_header else f", total_pages_path: {self.name}")
        keys = _ANY_STRATEGY
        if self.in_header or self.kind in (Kind.LAST, Kind.DONE, Kind.END):
            return keys
        return f"{keys}, with {'total_path' if self.is_count else 'has_more_field'}: {self.name}"


class Signs:
    """What a page says of the rows as a whole. The fields of its rows say nothing."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._path = page.path or ""
        ends = (self._path.rpartition(".")[2], page.url.path.strip("/").rpartition("/")[2].partition(".")[0])
        nouns = (words_of(end).replace(" ", "").removesuffix("s") for end in ends)
        self._nouns = "|".join(f"{noun}s?" for noun in nouns if len(noun) > 2)
        """A pattern for what the rows are called, as in `total_orders`."""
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

    @property
    def filled(self) -> Sign | None:
        """The stated size of a page, if this one is full and no count says that it has all rows."""
        rows = len(self._page.rows)
        if self._page.is_single or not rows or any((sign.kind, sign.value) == (Kind.PAGES, 1) for sign in self._found):
            return None
        sizes = (sign for sign in self._found if sign.kind == Kind.SIZE and sign.value == rows)
        return None if any(sign.kind == Kind.END for sign in self._found) else next(sizes, None)

    def states(self, rows: int) -> bool:
        """Whether its total is this number of rows."""
        return any(sign.kind == Kind.TOTAL and sign.value == rows for sign in self._found)

    def of_more(self, rows: int, pages: int, kinds: Collection[Kind]) -> Sign | None:
        """Return the most telling sign, among these kinds, of more than so many rows and pages."""
        says_last = self.says_last
        sent = self._page.url.params.values()
        is_last_counted = any(sign.kind == Kind.PAGES and sign.value == pages for sign in self._found)

        def tells_of_more(sign: Sign) -> bool:
            if sign.is_pointer and is_last_counted and as_count(sign.value) is not None:
                return False  # Some APIs count on past their last page.
            if sign.is_pointer:
                return bool(sign.value) and not says_last and str(sign.value) not in sent
            if sign.is_count:
                return bool(sign.value > (max(pages, 1) if sign.kind == Kind.PAGES else rows))
            if sign.kind == Kind.END:
                return pages == 1 and not self.has_no_next and self._is_further_on(sign.value)
            return sign.kind != Kind.SIZE and bool(sign.value == (sign.kind in (Kind.MORE, Kind.CUT)))

        return min(
            (sign for sign in self._found if sign.kind in kinds and tells_of_more(sign)),
            key=lambda sign: sign.kind.value,
            default=None,
        )

    def _is_further_on(self, link: str) -> bool:
        """Whether a link has a greater page number or offset than this page."""
        own = self._page.url.params
        return any(
            (as_count(value) or 0) > (as_count(own.get(name)) or 1)
            for name, value in parse_qsl(link.partition("?")[2])
            if _POSITION.fullmatch(words_of(name))
        )

    def _in_headers(self) -> Iterator[Sign]:
        headers = self._page.answer.response.headers
        for relation, kind in _RELATIONS.items():
            if link := self._page.link_in_header(relation):
                yield Sign(kind, "Link", link, in_header=True)
        stated = headers.get("Content-Range", "").strip()
        if (total := _CONTENT_RANGE.search(stated)) and not stated.lower().startswith("bytes"):
            yield Sign(Kind.TOTAL, "Content-Range", int(total[1]), in_header=True)
        for raw, _ in headers.raw:
            name = raw.decode("latin-1")
            if "pagination" in name.lower() and headers[name].startswith("{"):
                with suppress(ValueError):
                    inside = self._in_object(decode_json(headers[name]), name, "pagination")
                    yield from (Sign(sign.kind, name, sign.value, in_header=True) for sign in inside)
            elif found := read_as(kinds_of_header(name), headers[name]):
                yield Sign(found[0], name, found[1], in_header=True)

    def _in_object(self, holder: dict[str, Any], path: str, parent: str) -> Iterator[Sign]:
        """Yield the signs in the object at `path`. `parent` is the words of its key."""
        holds_rows = not path or self._path.startswith(f"{path}.")
        is_about_rows = holds_rows or bool(_ABOUT_PAGES.search(parent))
        if not is_about_rows and ("id" in holder or any(map(is_list_of_objects, holder.values()))):
            return  # Another record, or another list with its own count.
        for key, value in holder.items():
            name, words = f"{path}.{key}" if path else key, words_of(re.sub(r"^@?\w+[.:]", "", key))
            if name == self._path:
                continue
            if words.startswith("is ") and value in (0, 1):
                value = bool(value)
            if isinstance(value, dict) and value and "lastevaluated" not in words.replace(" ", ""):
                if self._path.startswith(f"{name}.") or (name.count(".") < _DEPTH and not OTHER_SUBJECT.search(words)):
                    yield from self._in_object(value, name, words)
            elif isinstance(value, list):
                yield from _in_links(value, name)
            elif found := read_as(self._kinds(parent, words), value):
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
        if self._nouns and not kinds_of(name):
            name = re.sub(self._nouns, "@", name)
        if parent in ("next", "next page", "continue") and name in ("page", "since", "continue"):
            return (Kind.NEXT,)
        if (parent, name) == ("total", "value"):
            return (Kind.TOTAL,)
        if parent in ("page", "pages") and name == "last":
            return Kind.LAST, Kind.PAGES, Kind.END
        joined = kinds_of(parent.replace(" ", "") + name) if parent not in ("", "page") else ()
        return joined or kinds_of(name)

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


def _in_links(items: list[Any], name: str) -> Iterator[Sign]:
    """Yield the next link of a list such as `[{"rel": "next", "href": "..."}]`."""
    for number, item in enumerate(items[:10]):
        if isinstance(item, dict) and "next" in (item.get("rel"), item.get("relation")):
            yield from (Sign(Kind.NEXT, f"{name}.{number}.{key}", item[key]) for key in ("href", "url") if key in item)
