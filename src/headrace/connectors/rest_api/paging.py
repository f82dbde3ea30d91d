"""Walks the pages of an endpoint. A short page is not the last: a server may cap a page below the size asked."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from hashlib import blake2b
from typing import Any

import httpx

from headrace.connectors.records.values import Rows
from headrace.connectors.rest_api.client import Client, linked
from headrace.connectors.rest_api.options import Endpoint, Pagination
from headrace.connectors.rest_api.page import ABSENT, Page, is_set
from headrace.connectors.rest_api.urls import shown, with_missing, without
from headrace.errors import Code, Diagnostic, warning

MOST_EMPTY_PAGES = 1_000
"""In a row."""


@dataclass(frozen=True)
class PagePosition:
    """Which page to ask for: by parameters, or by a link."""

    params: Mapping[str, object] = field(default_factory=dict)
    link: httpx.URL | None = None


def first_position(paging: Pagination) -> PagePosition:
    starts = {"offset": {paging.offset_param: 0}, "page_number": {paging.page_param: paging.start_page}}
    return PagePosition(starts.get(paging.strategy, {}))


class Requests:
    """The URL and the body for each position. `narrowing` are the parameters for filters and the watermark."""

    def __init__(self, url: httpx.URL, endpoint: Endpoint, narrowing: Mapping[str, object]) -> None:
        paging = endpoint.pagination
        self._endpoint = endpoint
        self._url = with_missing(url, endpoint.params)
        self._narrowing = dict(narrowing)
        if paging.size and paging.limit_param and paging.strategy != "none":
            is_stated = paging.limit_param in fixed_params(url, endpoint) and not (paging.page_size or paging.limit)
            if not is_stated:
                self._narrowing[paging.limit_param] = paging.size

    def at(self, position: PagePosition, *, is_home: bool = True) -> tuple[httpx.URL, object]:
        endpoint = self._endpoint
        params = self._narrowing | dict(position.params)
        if endpoint.params_in == "body":
            url, body = self._url, {**(endpoint.body or {}), **params}
        else:
            url, body = with_missing(without(self._url, params), params), endpoint.body
        if position.link is None:
            return url, body
        repeated = {name: url.params.get_list(name) for name in url.params}
        return with_missing(position.link, repeated if is_home and endpoint.pagination.repeat_params else {}), body


def fixed_params(url: httpx.URL, endpoint: Endpoint) -> dict[str, object]:
    return {**url.params, **endpoint.params, **((endpoint.body or {}) if endpoint.params_in == "body" else {})}


def pages(
    client: Client, requests: Requests, endpoint: Endpoint, warnings: list[Diagnostic]
) -> Generator[Rows, None, None]:
    """Yield the rows of each page, once it is checked and its successor is found."""
    walk = _Walk(endpoint.pagination, warnings)
    position: PagePosition | None = first_position(endpoint.pagination)
    while position:
        url, body = requests.at(position, is_home=position.link is None or client.is_home(position.link))
        page = Page(client.ask(url, body), endpoint.response_path)
        position = walk.after(page)
        yield page.rows


class _Walk:
    def __init__(self, paging: Pagination, warnings: list[Diagnostic]) -> None:
        self._paging = paging
        self._warnings = warnings
        self._pages = 0
        self._rows = 0
        self._empty = 0
        self._last: Rows = []
        self._visited: set[bytes] = set()

    def after(self, page: Page) -> PagePosition | None:
        paging = self._paging
        self._pages += 1
        self._rows += len(page.rows)
        self._empty = 0 if page.rows else self._empty + 1
        if page.rows and page.rows == self._last:
            hint = "Check the names of the paging parameters. If the API repeats its last page, set 'total_path'."
            raise page.fault(f"gave the same rows as page {self._pages - 1} for page {self._pages}.", hint)
        self._last = page.rows
        has_more = self._has_more(page)
        position = None if has_more is False else self._next(page, has_more)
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

    def _check_only_page(self, page: Page) -> None:
        """Warn or fail if paging that is missing, or looks in the wrong place, passes one page off as all."""
        paging, lead = self._paging, page.lead()
        hint = "Set the strategy ('pagination', or a dataflow's 'pagination_type') and the path that it follows."
        if paging.strategy == "none":
            if paging.max_pages > 1 and (lead or paging.size):
                sign = f"tells of more in {lead}" if lead else "has a page size"
                message = f"Only one page of {shown(page.url)} was read, as no paging is set. It {sign}."
                self._warnings.append(warning(Code.BAD_SETTING, message, f"{hint} For one page, set 'max_pages: 1'."))
            return
        paths = {"cursor": paging.cursor_path or paging.cursor_field, "next_link": paging.next_link_path}
        path = paths.get(paging.strategy)
        if lead and (page.at(path) is ABSENT if path else paging.strategy == "link_header"):
            problem = f"gave no next page {f'at {path!r}' if path else 'in a Link header'}, and tells of one in {lead}."
            # A path that the user chose may be right, and be left out of the last page.
            if paging.cursor_path is None and path in (None, "next", "next_cursor"):
                raise page.fault(problem, hint)
            self._warnings.append(warning(Code.BAD_SETTING, f"{shown(page.url)} {problem}", hint))

    def _has_more(self, page: Page) -> bool | None:
        """What the answer says itself, if the endpoint names a place for that."""
        paging = self._paging
        if paging.has_more_field and (stated := page.at(paging.has_more_field)) is not ABSENT:
            return is_set(stated)
        if not paging.total_path or page.answer.document is None:
            return None
        total = page.at(paging.total_path)
        if not str(total).isdecimal():
            raise page.fault(f"gave no count of rows at '{paging.total_path}'.", "Correct 'total_path'.")
        if self._rows < int(total):
            return True
        # A cursor or link outranks a count, and so does having more rows than were counted.
        return False if self._rows == int(total) and paging.strategy in ("offset", "page_number") else None

    def _next(self, page: Page, has_more: bool | None) -> PagePosition | None:
        paging = self._paging
        match paging.strategy:
            case "offset" if page.rows:
                return PagePosition({paging.offset_param: self._rows})
            case "page_number" if page.rows or (has_more and paging.has_more_field):
                return PagePosition({paging.page_param: paging.start_page + self._pages})
            case "cursor":
                cursor = self._pointer(page, paging.cursor_path or paging.cursor_field, "cursor_path")
                return None if cursor is None else PagePosition({paging.cursor_param: self._fresh(page, cursor)})
            case "next_link" | "link_header":
                link = page.next_in_header()
                if paging.strategy == "next_link":
                    link = self._pointer(page, paging.next_link_path, "next_link_path")
                return None if link is None else PagePosition(link=linked(page.url, self._fresh(page, link)))
        return None

    def _pointer(self, page: Page, path: str, key: str) -> Any:
        value = page.at(path)
        if value is ABSENT and self._pages == 1 and (others := page.paths_like("next|after|continu")):
            raise page.fault(f"gave nothing at '{path}', and has '{others[0]}'.", f"Set '{key}' to '{others[0]}'.")
        if isinstance(value, dict) or value is True:
            raise page.fault(f"gave neither text nor a number at '{path}'.", f"Correct '{key}'.")
        return None if value is ABSENT or value is False or value in (None, "", []) else value

    def _fresh(self, page: Page, pointer: object) -> object:
        digest = blake2b(ascii(pointer).encode(), digest_size=16).digest()
        if digest in self._visited:
            hint = "Check the endpoint's pagination. If the API marks its last page with a flag, set 'has_more_field'."
            raise page.fault(f"repeats a cursor or link on page {self._pages}, so its pages would never end.", hint)
        self._visited.add(digest)
        return str(pointer) if isinstance(pointer, Decimal) else pointer
