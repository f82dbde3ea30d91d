"""Walks the pages of an endpoint. A short page is not the last: a server may cap a page below the size asked."""

import re
from collections.abc import Generator, Iterator, Mapping
from decimal import Decimal
from functools import reduce
from hashlib import blake2b
from typing import Any, TypeAlias

import httpx
import pyarrow as pa

from headrace.connectors.records.values import Rows
from headrace.connectors.rest_api.client import Client, linked, same_origin, with_missing
from headrace.connectors.rest_api.documents import ABSENT, cells_at, value_at
from headrace.connectors.rest_api.options import Endpoint
from headrace.connectors.rest_api.transport import Answer, shown
from headrace.errors import Code, Diagnostic, RunError, warning

MOST_EMPTY_PAGES = 1_000
"""In a row."""

PagePosition: TypeAlias = Mapping[str, object] | httpx.URL
"""Which page to ask for: by parameters, or by a link."""

_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^<"])*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))')
_LEAD = re.compile(
    r"(?i)(^|\.)(next(_?page)?_?(cursor|url|link|offset|token|\.href)?|cursor|after|page_?token"
    r"|continuation_?(token)?|has_?(more|next(_?page)?))$"
)


class Requests:
    """The URL and the body for each position. `narrowing` are the parameters for filters and the watermark."""

    def __init__(self, url: httpx.URL, endpoint: Endpoint, narrowing: Mapping[str, object]) -> None:
        paging = endpoint.pagination
        self._endpoint = endpoint
        self._url = with_missing(url, endpoint.params)
        self._narrowing = dict(narrowing)
        is_stated = paging.limit_param in fixed_params(url, endpoint) and not (paging.page_size or paging.limit)
        if paging.size and paging.limit_param and paging.strategy != "none" and not is_stated:
            self._narrowing[paging.limit_param] = paging.size

    def at(self, position: PagePosition) -> tuple[httpx.URL, object]:
        endpoint = self._endpoint
        params = self._narrowing if isinstance(position, httpx.URL) else {**self._narrowing, **position}
        if endpoint.params_in == "body":
            url, body = self._url, {**(endpoint.body or {}), **params}
        else:
            others = reduce(httpx.URL.copy_remove_param, params.keys() & self._url.params.keys(), self._url)
            url, body = with_missing(others, params), endpoint.body
        if not isinstance(position, httpx.URL):
            return url, body
        is_repeating = endpoint.pagination.repeat_params and same_origin(position, url)
        repeated = {name: url.params.get_list(name) for name in url.params}
        return with_missing(position, repeated if is_repeating else {}), body


def fixed_params(url: httpx.URL, endpoint: Endpoint) -> dict[str, object]:
    return {**url.params, **endpoint.params, **((endpoint.body or {}) if endpoint.params_in == "body" else {})}


class Page:
    """One answer of an endpoint, with its rows."""

    def __init__(self, answer: Answer, response_path: str | None) -> None:
        self.answer = answer
        self.url = answer.response.url
        self.rows: Rows = [] if answer.response.status_code == 204 else self._rows(response_path)
        self._path = response_path

    def cells(self) -> pa.Array:
        """Return the rows as they are written."""
        try:
            return cells_at(self.answer.text, self._path) if self.rows else pa.array([], pa.string())
        except ValueError as error:
            raise self.fault("answered with a key that is not Unicode.", "Declare the columns in 'schema'.") from error

    def at(self, path: str | None) -> Any:
        """The value at a dotted path, or `ABSENT`."""
        return value_at(self.answer.document, path) if path else self.answer.document

    def next_in_header(self) -> str | None:
        """Return the next link. httpx's parser cuts a URL at a `;`, and takes `rel="next last"` for one relation."""
        for url, attributes in _LINK.findall(self.answer.response.headers.get("Link", "")):
            relation = _RELATION.search(attributes)
            if relation and "next" in (relation[1] or relation[2] or "").lower().split():
                return str(url)
        return None

    def lead(self) -> str | None:
        """What in the answer, by its usual name, tells of a next page."""
        if self.next_in_header():
            return "a Link header"
        leaves = _leaves(self.answer.document, "")
        leads = (path for path, value in leaves if isinstance(value, str | int) and _is_set(value))
        return next((f"'{path}'" for path in leads if _LEAD.search(path)), None)

    def fault(self, problem: str, hint: str) -> RunError:
        return RunError(Code.READ_FAILED, f"{shown(self.url)} {problem}", hint)

    def _rows(self, path: str | None) -> Rows:
        document, rows = self.answer.document, self.at(path)
        if isinstance(document, dict):
            failed = any(document.get(key) is False for key in ("ok", "success")) or document.get("status") == "error"
            if failed or any(document.get(key) and document[key] is not rows for key in ("error", "errors")):
                raise self.fault(f"answered with an error: {self.answer.excerpt}", "Check the endpoint's parameters.")
        if not isinstance(rows, list):
            lists = [found for found, value in _leaves(document, "") if isinstance(value, list)]
            where = f"at '{path}'" if path else "at its top"
            choices = " or ".join(lists[:3])
            hint = f"Set the path of the rows ('response_path', or a dataflow's 'data_path') to {choices}."
            hint = hint if lists else "Check the endpoint's path, parameters and authentication."
            raise self.fault(f"answered with no list of rows {where}: {self.answer.excerpt}", hint)
        if not all(type(row) is dict for row in rows):
            problem = f"answered with a row that is not an object: {self.answer.excerpt}"
            raise self.fault(problem, "Check the path of the rows.")
        return rows


class Walk:
    """One pass over the pages of an endpoint."""

    def __init__(self, endpoint: Endpoint, warnings: list[Diagnostic]) -> None:
        self._paging, self._response_path = endpoint.pagination, endpoint.response_path
        self._warnings = warnings
        self._pages = 0
        self._rows = 0
        self._empty = 0
        self._last: Rows = []
        self._visited: set[bytes] = set()

    def pages(self, client: Client, requests: Requests) -> Generator[Page, None, None]:
        """Yield each page, once it is checked and its successor is found."""
        position: PagePosition | None = self._paging.first_params
        while position is not None:
            page = Page(client.ask(*requests.at(position)), self._response_path)
            position = self._after(page)
            yield page

    def _after(self, page: Page) -> PagePosition | None:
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
            return _is_set(stated)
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
                return {paging.offset_param: self._rows}
            case "page_number" if page.rows or (has_more and paging.has_more_field):
                return {paging.page_param: paging.start_page + self._pages}
            case "cursor":
                cursor = self._pointer(page, paging.cursor_path or paging.cursor_field, "cursor_path")
                return None if cursor is None else {paging.cursor_param: self._fresh(page, cursor)}
            case "next_link" | "link_header":
                link = page.next_in_header()
                if paging.strategy == "next_link":
                    link = self._pointer(page, paging.next_link_path, "next_link_path")
                return None if link is None else linked(page.url, self._fresh(page, link))
        return None

    def _pointer(self, page: Page, path: str, key: str) -> Any:
        value = page.at(path)
        if value is ABSENT and self._pages == 1:
            for other, text in _leaves(page.answer.document, ""):
                if text and isinstance(text, str) and re.search("(?i)next|after|continu", other):
                    raise page.fault(f"gave nothing at '{path}', and has '{other}'.", f"Set '{key}' to '{other}'.")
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


def _is_set(flag: object) -> bool:
    return bool(flag) and str(flag).lower() not in ("false", "0")


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and path.count(".") < 5:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif path:
        yield path, value
