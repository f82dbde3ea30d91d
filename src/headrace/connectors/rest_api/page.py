"""One answer of an endpoint, and the rows in it."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from headrace.connectors.records.values import Rows
from headrace.connectors.rest_api.documents import cells_at, is_list_of_objects, leaves, value_at, words_of
from headrace.connectors.rest_api.options import Endpoint
from headrace.connectors.rest_api.refusals import complaint_key, error_key, is_failure, is_usual_in_errors
from headrace.connectors.rest_api.transport import Answer, shown
from headrace.errors import Code, RunError

WHOLE_RESPONSE = "$"
"""The `response_path` which says that the response itself is the row, whatever it looks like."""

_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^<"])*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))')
_IDENTITY = re.compile(
    r"(?!error|debug|log|request|trace|correlation|query|scroll|next|last|first)(\w+ )?(id|uuid|guid)"
)
_LABEL = re.compile(r"(\w+ )?name|key|number|login|title|slug|sku|email")
_WRAPPER = re.compile(r"data|results?|records|rows|value|hits|edges|nodes|payload|response|embedded")
_ABOUT_ROWS = re.compile(
    r"\b(meta|metadata|links?|pages?|paging|pagination|total|count|size|limit|offset|start|max|next|prev|previous"
    r"|cursor|token|more|last|done|ok|success|status|code|message|errors?|warnings?|object|kind|odata|request|took)\b"
)
_PAGING = re.compile(r"^(has more|has next.*|next|next (page|cursor).*|cursor|page|pagination|total (count|pages))$")
_FEW_FIELDS = 3
"""An object with more fields of its own is no error, whatever they say."""
_CHECK_REQUEST = "Check the endpoint's path, parameters and authentication."


class Page:
    """One answer of an endpoint, with its rows."""

    def __init__(self, answer: Answer, endpoint: Endpoint) -> None:
        self.answer = answer
        self.url = answer.response.url
        self.path = None if endpoint.response_path == WHOLE_RESPONSE else endpoint.response_path or None
        self.is_single = isinstance(self.at(self.path), dict)
        """Whether its one row is an object in no list."""
        self.wrapped: str | None = None
        """The path of what may be the real rows, inside the object that was taken for a row."""
        self.alarm: str | None = None
        """The key that may report an error, in a response that was read all the same."""
        self._endpoint = endpoint
        self.rows: Rows = [] if answer.response.status_code == 204 else self._rows()
        """With the items that are no objects, which paging must count."""

    def cells(self) -> pa.Array:
        """Return the rows as they are written."""
        return cells_at(self.answer.text, self.path) if self.rows else pa.array([], pa.string())

    def at(self, path: str | None) -> Any:
        """The value at a dotted path, or `ABSENT`."""
        return value_at(self.answer.document, path) if path else self.answer.document

    def link_in_header(self, wanted: str = "next") -> str | None:
        """Return a link. httpx's parser cuts a URL at a `;`, and takes `rel="next last"` for one relation."""
        for url, attributes in _LINK.findall(self.answer.response.headers.get("Link", "")):
            relation = _RELATION.search(attributes)
            if relation and wanted in (relation[1] or relation[2] or "").lower().split():
                return str(url)
        return None

    def fault(self, problem: str, hint: str) -> RunError:
        return RunError(Code.READ_FAILED, f"{shown(self.url)} {problem}", hint)

    def check_beside(self, listed: "Page") -> None:
        """Raise if its one object has no key in common with the rows that another answer had in a list."""
        if all(isinstance(row, dict) and row and row.keys().isdisjoint(self.rows[0]) for row in listed.rows):
            problem = f"answered with an object that is unlike the endpoint's rows: {self.answer.excerpt}"
            raise self.fault(problem, _CHECK_REQUEST)

    def _rows(self) -> Rows:
        document, rows = self.answer.document, self.at(self.path)
        if isinstance(document, dict) and self._is_error(document, rows):
            raise self.fault(f"answered with an error: {self.answer.excerpt}", "Check the endpoint's parameters.")
        if rows is None and self.path and not complaint_key(document) and not any(_lists_of_objects(document)):
            return []
        if isinstance(rows, dict) and self._is_row(rows):
            return [rows]
        if not isinstance(rows, list):
            lists = [found for found, value in leaves(document) if isinstance(value, list)]
            where = f"at '{self.path}'" if self.path else "at its top"
            hint = self.path_hint(" or ".join(lists[:3])) if lists else _CHECK_REQUEST
            hint += f" {self.row_hint}" if self.is_single and not lists else ""
            raise self.fault(f"answered with no list of rows {where}: {self.answer.excerpt}", hint)
        # With no rows, a 404 only says that there are none.
        if not rows and (key := error_key(document)) and str(document[key]) != "404":
            self.alarm = key
        return rows

    def _is_error(self, document: dict[str, Any], rows: object) -> bool:
        """Whether a response reports an error. In a row with an id, `status` and the like are only fields."""
        if document is rows:
            is_row = "id" in map(words_of, document) or (_has_identity(document) and self._is_said_to_be_row(document))
            return is_failure(document, rows) and (not is_row or "jsonrpc" in document)
        has_rows = isinstance(rows, list) or (isinstance(rows, dict) and _has_identity(rows))
        return is_failure(document, rows) or (not has_rows and bool(error_key(document)))

    def _is_said_to_be_row(self, found: dict[str, Any]) -> bool:
        """Whether the endpoint takes any object for a row, or declares just the keys of this one."""
        declared = self._endpoint.schema or ()
        return self._endpoint.response_path == WHOLE_RESPONSE or bool(found and found.keys() == set(declared))

    @property
    def row_hint(self) -> str:
        """Says how an object is read as a row, whatever it looks like."""
        remedy = "declare its columns in 'schema'" if self.path else f"set the path of the rows to {WHOLE_RESPONSE}"
        return f"If the object is one row, {remedy}."

    def path_hint(self, choices: str) -> str:
        """Return the hint for rows that are at another path."""
        hint = f"Set the path of the rows ('response_path', or a dataflow's 'data_path') to {choices}."
        return f"{hint} {self.row_hint}" if self.is_single else hint

    def _is_row(self, found: dict[str, Any]) -> bool:
        """Tell a row from an envelope around rows, and from a refusal. One that may be either sets `wrapped`."""
        endpoint = self._endpoint
        if self._is_said_to_be_row(found):
            return True
        names = {key: words_of(key) for key in found}
        inner = list(_lists_of_objects(found))
        if inner and all(path.partition(".")[0] in (endpoint.schema or ()) for path in inner):
            return True
        has_identity = _has_identity(found)
        own = [key for key, name in names.items() if not _ABOUT_ROWS.search(name)]
        values = [key for key in own if not isinstance(found[key], dict | list)]
        if not found:
            return False
        if not has_identity and (alarm := error_key(found) or complaint_key(found)):
            fields = [names[key] for key in own if found[key] is not None and not is_usual_in_errors(names[key])]
            if len(fields) <= _FEW_FIELDS and not any(map(_LABEL.fullmatch, fields)):
                if len(fields) <= 1:
                    return False
                self.alarm = alarm
        if not values and not has_identity:
            # With no value of its own, an object holds its rows, or none today.
            held = (value for key in own for _, value in leaves(found[key], key))
            if inner or [] in held:
                return False
        wrappers = [key for key in own if _WRAPPER.fullmatch(names[key]) and not values]
        is_named = has_identity or any(map(_LABEL.fullmatch, names.values()))
        is_paged = any(map(_PAGING.search, names.values()))
        suspects = []
        for path in [*inner, *(key for key in own if found[key] == [])]:
            name = words_of(path.partition(".")[0])
            is_wrapper = _WRAPPER.fullmatch(name) or (name == "items" and not has_identity)
            if is_wrapper or not is_named or (is_paged and path in inner):
                suspects.append(path)
        if first := next(iter(suspects + wrappers), None):
            self.wrapped = f"{self.path}.{first}" if self.path else first
        return True


def _has_identity(found: dict[str, Any]) -> bool:
    return any(_IDENTITY.fullmatch(words_of(key)) for key in found)


def _lists_of_objects(document: object) -> Iterator[str]:
    for path, value in leaves(document):
        if is_list_of_objects(value) and "link" not in path.lower():
            yield path
