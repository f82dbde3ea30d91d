"""The rows in one answer, and the values around them."""

import re
from collections.abc import Iterator
from typing import Any

from headrace.connectors.records.values import Rows
from headrace.connectors.rest_api.transport import Answer
from headrace.connectors.rest_api.urls import shown
from headrace.errors import Code, RunError

ABSENT = object()

_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^<"])*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))')
_LEAD = re.compile(
    r"(?i)(^|\.)(next(_?page)?_?(cursor|url|link|offset|token|\.href)?|cursor|after|page_?token"
    r"|continuation_?(token)?|has_?(more|next(_?page)?))$"
)


class Page:
    """One answer of an endpoint, with its rows."""

    def __init__(self, answer: Answer, response_path: str | None) -> None:
        self.answer = answer
        self.url = answer.response.url
        self.rows: Rows = [] if answer.response.status_code == 204 else self._rows(response_path)

    def at(self, path: str | None) -> Any:
        """The value at a dotted path, or ABSENT."""
        return _at(self.answer.document, path) if path else self.answer.document

    def next_in_header(self) -> str | None:
        """Return the next link. httpx's parser cuts a URL at a `;`, and takes `rel="next last"` for one relation."""
        for url, attributes in _LINK.findall(self.answer.response.headers.get("Link", "")):
            relation = _RELATION.search(attributes)
            if relation and "next" in (relation[1] or relation[2] or "").lower().split():
                return str(url)
        return None

    def paths_like(self, pattern: str) -> list[str]:
        """Return the paths that match the pattern and hold text, which could lead to another page."""
        leaves = _leaves(self.answer.document, "")
        return [path for path, value in leaves if value and isinstance(value, str) and re.search(pattern, path, re.I)]

    def lead(self) -> str | None:
        """What in the answer, by its usual name, tells of a next page."""
        if self.next_in_header():
            return "a Link header"
        leaves = _leaves(self.answer.document, "")
        leads = (path for path, value in leaves if isinstance(value, str | int) and is_set(value))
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
            hint = (
                f"Set the path of the rows ('response_path', or a dataflow's 'data_path') to {' or '.join(lists[:3])}."
            )
            where = f"at '{path}'" if path else "at its top"
            raise self.fault(
                f"answered with no list of rows {where}: {self.answer.excerpt}",
                hint if lists else "Check the endpoint's path, parameters and authentication.",
            )
        if not all(type(row) is dict for row in rows):
            raise self.fault(
                f"answered with a row that is not an object: {self.answer.excerpt}", "Check the path of the rows."
            )
        return rows


def is_set(flag: object) -> bool:
    return bool(flag) and str(flag).lower() not in ("false", "0")


def _at(value: Any, path: str) -> Any:
    """Return the value at a dotted path. A key may hold dots itself, as `@odata.nextLink` does."""
    if isinstance(value, dict) and path in value:
        return value[path]
    head, dot, rest = path.partition(".")
    if isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", head) and -len(value) <= int(head) < len(value):
        return _at(value[int(head)], rest) if dot else value[int(head)]
    return _at(value[head], rest) if isinstance(value, dict) and head in value else ABSENT


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and path.count(".") < 5:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif path:
        yield path, value
