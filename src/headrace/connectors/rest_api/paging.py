"""Walks the pages of an endpoint. A short page is not the last: a server may cap a page below the size asked."""

import re
from collections.abc import Generator, Iterable
from decimal import Decimal
from hashlib import blake2b
from threading import Lock
from typing import Any

from headrace.connectors.rest_api.client import Client, linked
from headrace.connectors.rest_api.documents import ABSENT, value_at
from headrace.connectors.rest_api.options import Endpoint
from headrace.connectors.rest_api.page import Page
from headrace.connectors.rest_api.requests import PagePosition, Requests
from headrace.connectors.rest_api.sign_names import COUNTS, Kind, as_count, is_named_as
from headrace.connectors.rest_api.signs import Sign, Signs, paging_hint
from headrace.connectors.rest_api.transport import Answer, shown
from headrace.errors import Code, Diagnostic, warning

MOST_EMPTY_PAGES = 1_000
"""In a row."""

_PAST_THE_END = (400, 404, 416, 422)
"""How APIs refuse a page that they do not have."""
_NUMBERED = ("offset", "page_number")
_WARNING_LOCK = Lock()


class Walk:
    """One pass over the pages of an endpoint."""

    def __init__(self, endpoint: Endpoint, warnings: list[Diagnostic], *, may_be_absent: bool = False) -> None:
        """A status of `ends_on` on the first page is an error, unless the rows are a parent's or `may_be_absent`."""
        self._endpoint, self._paging = endpoint, endpoint.pagination
        self._warnings = warnings
        self._may_be_absent = may_be_absent or endpoint.for_each is not None
        self._pages = 0
        self._rows = 0
        self._empty = 0
        self._filled: Page | None = None
        """The last page that had rows."""
        self._has_more: bool | None = None
        """What the last page said, if the endpoint names a place for that."""
        self._is_probing = False
        """Whether a doubtful count said that the last page was the end."""
        self._visited: set[bytes] = set()

    def pages(self, client: Client, requests: Requests) -> Generator[Page, None, None]:
        """Yield each page, once it is checked and its successor is found. Only a read to the end can be short."""
        position: PagePosition | None = self._paging.first_params
        page = None
        while position is not None:
            expected = (*self._paging.last_statuses, *(_PAST_THE_END if self._is_probing else ()))
            answer = client.ask(*requests.at(position), expected)
            if not answer.response.is_success:
                self._end_on(answer)
                break
            if self._is_probing and page and not self._has_other_rows(answer, page):
                break
            page = Page(answer, self._endpoint)
            position = self._after(page)
            yield page
        if page:
            self._warn_if_short(page, is_refused=not answer.response.is_success)

    def _has_other_rows(self, answer: Answer, last: Page) -> bool:
        """Whether the count was wrong. Past their end, APIs give no list of rows, or their last page again."""
        rows = value_at(answer.document, last.path) if last.path else answer.document
        return isinstance(rows, list) and _ids(rows) != _ids(last.rows)

    def _end_on(self, answer: Answer) -> None:
        if self._has_more:
            raise answer.refused(f"The page before said that more than {self._rows:,} rows exist. Run again.")
        if not self._pages and not self._may_be_absent:
            raise answer.refused("Check 'base_url' and the endpoint's path. 'ends_on' is for the later pages.")

    def _after(self, page: Page) -> PagePosition | None:
        paging = self._paging
        if page.rows and not self._empty and self._filled and page.rows == self._filled.rows:
            hint = "Check the names of the paging parameters. If the API repeats its last page, set 'total_path'."
            if "." in paging.cursor_param:
                hint = f"To send '{paging.cursor_param}' inside the body, give 'body' the object that holds it."
            raise page.fault(f"gave the same rows as page {self._pages} for page {self._pages + 1}.", hint)
        self._pages += 1
        self._rows += len(page.rows)
        self._empty = 0 if page.rows else self._empty + 1
        self._filled = page if page.rows else self._filled
        if page.wrapped:
            problem = f"answered with one object, which was read as one row. It may be an envelope of '{page.wrapped}'."
            self._warn("may have its rows at another path", page, problem, page.path_hint(page.wrapped))
        if page.alarm:
            problem = f"answered with what may be an error, by its '{page.alarm}': {page.answer.excerpt}"
            hint = page.row_hint if page.is_single else "Check the endpoint's parameters and authentication."
            self._warn("may have answered with an error", page, problem, hint)
        self._is_probing = False
        has_more = self._has_more = self._stated(page)
        position = None if has_more is False else self._next(page)
        if has_more and position is None:
            problem = f"says that it has more than these {self._rows:,} rows, and gives no more."
            raise page.fault(problem, "Check the endpoint's pagination. If its rows changed meanwhile, run again.")
        if self._pages == 1 and position is None and has_more is None:
            self._check_only_page(page)
        # Only the page after the last one allowed can show that nothing was left.
        if self._pages > paging.max_pages and (page.rows or position):
            raise page.fault(f"has pages left after 'max_pages' ({paging.max_pages:,}).", "Raise 'max_pages'.")
        if position and self._empty >= MOST_EMPTY_PAGES:
            raise page.fault(f"gave {MOST_EMPTY_PAGES:,} empty pages in a row.", "Check the endpoint's pagination.")
        return position

    def _stated(self, page: Page) -> bool | None:
        """Return whether more pages follow, if the endpoint names a place where the answer says so."""
        paging = self._paging
        if paging.has_more_field and (stated := page.at(paging.has_more_field)) is not ABSENT:
            return bool(stated) and str(stated).lower() not in ("false", "0")
        pages = self._count(page, "total_pages_path", paging.total_pages_path)
        total = self._count(page, "total_path", paging.total_path)
        if total is not None and self._rows < total:
            return True
        if total is None and pages is not None and self._page_number < pages:
            return True
        # A cursor or link outranks a count, and so does having more rows than were counted.
        if paging.strategy not in _NUMBERED or not page.rows or not (total == self._rows or pages == self._page_number):
            return None
        # The path may name the wrong thing, such as the page's own count. The next page settles that.
        signs = Signs(page)
        if total == self._rows:
            is_doubtful = self._pages == 1 or not is_named_as(paging.total_path, Kind.TOTAL, Kind.COUNT)
        else:
            is_doubtful = not is_named_as(paging.total_pages_path, Kind.PAGES)
        self._is_probing = bool(self._sign(page, signs)) or (is_doubtful and not signs.has_no_next)
        return None if self._is_probing else False

    @property
    def _page_number(self) -> int:
        """The number of the last page, counted from 1."""
        return self._pages + (max(self._paging.start_page - 1, 0) if self._paging.strategy == "page_number" else 0)

    def _count(self, page: Page, key: str, path: str | None) -> int | None:
        count = as_count(page.at(path)) if path else None
        if path and count is None and self._pages == 1 and page.rows:
            problem = f"gave no count at '{path}', so nothing shows that all rows were read."
            self._warn(f"has no count at its '{key}'", page, problem, f"Correct '{key}', or remove it.")
        return count

    def _next(self, page: Page) -> PagePosition | None:
        paging = self._paging
        match paging.strategy:
            case "offset" if page.rows:
                return {paging.offset_param: self._rows}
            case "page_number" if page.rows or (self._has_more and (paging.has_more_field or not paging.total_path)):
                return {paging.page_param: paging.start_page + self._pages}
            case "cursor" if (cursor := self._pointer(page)) is not None:
                return {paging.cursor_param: self._fresh(page, cursor)}
            case "next_link" | "link_header" if (link := self._pointer(page)) is not None:
                return linked(page.url, self._fresh(page, link))
        return None

    def _place(self) -> tuple[str, str]:
        """Return the key that says where the cursor or link is, and its value."""
        paging = self._paging
        if paging.cursor_header:
            return "cursor_header", paging.cursor_header
        if paging.strategy == "next_link":
            return "next_link_path", paging.next_link_path
        return "cursor_path", paging.cursor_path or paging.cursor_field

    def _pointer(self, page: Page) -> Any:
        key, place = self._place()
        if self._paging.strategy == "link_header":
            return page.link_in_header()
        if key == "cursor_header":
            text = page.answer.response.headers.get(place, "").strip()
            return None if text in ("", "null") else text
        value = page.at(place)
        if isinstance(value, dict) or value is True:
            raise page.fault(f"gave neither text nor a number at '{place}'.", f"Correct '{key}'.")
        return None if value is ABSENT or value is False or value in (None, "", []) else value

    def _fresh(self, page: Page, pointer: object) -> object:
        digest = blake2b(ascii(pointer).encode(), digest_size=16).digest()
        if digest in self._visited:
            hint = "Check the endpoint's pagination. If the API marks its last page with a flag, set 'has_more_field'."
            raise page.fault(f"repeats a cursor or link on page {self._pages}, so its pages would never end.", hint)
        self._visited.add(digest)
        return str(pointer) if isinstance(pointer, Decimal) else pointer

    def _check_only_page(self, page: Page) -> None:
        """Fail if the first page has its cursor or link in another place than the one where paging looks."""
        paging, (key, place) = self._paging, self._place()
        if paging.strategy in ("none", *_NUMBERED) or paging.cursor_header:
            return
        is_header = paging.strategy == "link_header"
        sign = self._sign(page, Signs(page)) if is_header or page.at(place) is ABSENT else None
        if sign is None or not (sign.is_pointer or sign.kind == Kind.MORE):
            return
        is_text = sign.is_pointer and isinstance(sign.value, str) and not sign.in_header
        if is_text and not is_header and re.search("(?i)next|after|continu", sign.name):
            raise page.fault(f"gave nothing at '{place}', and has {sign}.", f"Set '{key}' to '{sign.name}'.")
        # A path that the user chose may be right, and be left out of the last page.
        if paging.cursor_path is None and place in ("next", "next_cursor"):
            raise page.fault(f"{self._dead_end()}, and tells of one in {sign}.", sign.hint)

    def _dead_end(self) -> str:
        key, place = self._place()
        if self._paging.strategy == "link_header":
            return "gave no next page in a Link header"
        return f"gave no next page {'in the header' if key == 'cursor_header' else 'at'} '{place}'"

    def _sign(self, page: Page, signs: Signs, *, is_past_end: bool = False) -> Sign | None:
        """Return a page's sign of more rows than were read. `is_past_end` says that the page after it had none."""
        rows, pages = self._rows, self._page_number - (self._empty if self._paging.strategy in _NUMBERED else 0)
        if self._page_number > self._pages:
            rows += (self._page_number - self._pages) * (self._paging.size or 0)
        is_counted = signs.states(rows)
        if is_counted and (self._pages > 1 or is_past_end):
            return None
        if is_past_end:
            return signs.of_more(rows, pages, COUNTS)
        # Many APIs give a cursor with every page, the last one too.
        is_spent = is_counted or self._pages > 1 or self._has_more is False or signs.has_no_next
        return signs.of_more(rows, pages, set(Kind) - {Kind.TOKEN} if is_spent else set(Kind))

    def _warn_if_short(self, last: Page, *, is_refused: bool) -> None:
        """Warn if the last page, or the last with rows, tells of more than were read."""
        paging = self._paging
        if paging.strategy == "none" and paging.max_pages == 1:
            return
        signs = Signs(last)
        sign = self._sign(last, signs, is_past_end=is_refused or (paging.strategy in _NUMBERED and not last.rows))
        if not (sign or last.rows or signs.states(self._rows)) and self._filled:
            sign = self._sign(self._filled, Signs(self._filled), is_past_end=True)
        is_over = signs.states(self._rows) or signs.has_no_next
        if sign:
            cause, hint = f"tells of more in {sign}", sign.hint
        elif last.answer.response.status_code == 206 and self._pages == 1 and not (is_over or is_refused):
            cause, hint = "has the status 206, Partial Content", paging_hint()
        elif paging.strategy == "none" and paging.size and not is_over:
            cause, hint = "has a page size", paging_hint()
        elif paging.strategy == "none" and not is_over and (size := signs.filled):
            cause, hint = f"has as many rows as {size} allows", paging_hint()
        else:
            return
        if paging.strategy == "none":
            problem = f"was read for one page only, as no paging is set. It {cause}."
            hint += " For one page, set 'max_pages: 1'."
        elif paging.strategy in _NUMBERED or self._has_more is False or is_refused:
            problem = f"ended after {self._rows:,} rows, and {cause}."
            hint += " If they are set, check 'start_page', the parameters' names, and whether the API caps its results."
        else:
            problem = f"{self._dead_end()} after {self._rows:,} rows, and {cause.replace('of more', 'of one')}."
        self._warn("may have more rows than were read", last, problem, hint)

    def _warn(self, summary: str, page: Page, problem: str, hint: str) -> None:
        """Warn once of each kind of problem, however many walks share the warnings."""
        outline = f"An endpoint {summary}."
        found = warning(Code.BAD_SETTING, f"{shown(page.url)} {problem}", hint).outlined(outline)
        with _WARNING_LOCK:
            if all(other.outline != outline for other in self._warnings):
                self._warnings.append(found)


def _ids(rows: Iterable[object]) -> list[object]:
    return [row.get("id", row) if isinstance(row, dict) else row for row in rows]
