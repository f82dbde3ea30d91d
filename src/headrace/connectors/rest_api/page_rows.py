"""Makes a piece of rows from a page: flattened, and without its bad rows."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.inference.json.flattening import flat_row
from headrace.connectors.records.bad_rows import bad_rows_of, misfit_rows, without_rows
from headrace.connectors.records.pieces import RowPiece
from headrace.connectors.records.values import Rows, as_json
from headrace.connectors.rest_api.options import Endpoint
from headrace.connectors.rest_api.page import Page
from headrace.connectors.rest_api.transport import shown
from headrace.contract import BadRows
from headrace.contract.bad_rows import SET_ASIDE
from headrace.errors import Code, RunError
from headrace.secrets import redact


@dataclass(frozen=True)
class PageRows:
    """The items of a page, as values and as they are written."""

    url: str
    rows: Rows
    written: pa.Array | Callable[[], pa.Array]

    @classmethod
    def of(cls, page: Page, endpoint: Endpoint) -> Self:
        if endpoint.max_flatten_depth is None:
            return cls(shown(page.url), page.rows, page.cells)
        rows = [_with_texts(row, endpoint.max_flatten_depth) if type(row) is dict else row for row in page.rows]
        return cls(shown(page.url), rows, pa.array(map(as_json, rows), pa.string()))

    def __reduce__(self) -> tuple[Any, ...]:
        """The page, which has the request and its credentials, is left behind."""
        return PageRows, (self.url, self.rows, self.cells())

    def cells(self) -> pa.Array:
        return self.written() if callable(self.written) else self.written

    def only(self, places: list[int]) -> Self:
        written = self.cells().take(pa.array(places, pa.int64()))
        return replace(self, rows=[self.rows[place] for place in places], written=written)

    def objects(self) -> Rows:
        """Return the rows. Raises if one is no object."""
        if not all(type(row) is dict for row in self.rows):
            message = f"{self.url} answered with a row that is not an object."
            raise RunError(Code.READ_FAILED, message, "Check the path of the rows.")
        return self.rows


def _with_texts(row: dict[str, Any], depth: int) -> dict[str, Any]:
    """Return an object in which each list, and each object below `depth` levels, is JSON text.

    An empty object that would be flattened has no columns, and is left out.
    """
    found: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict) and depth > 1:
            if inner := _with_texts(value, depth - 1):
                found[key] = inner
        else:
            found[key] = _spaced(value) if isinstance(value, dict | list) else value
    return found


def _spaced(value: object) -> str:
    """Return JSON in the spelling of `json.dumps`, which itself takes no Decimal."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {_spaced(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spaced, value))}]"
    return json.dumps(value) if isinstance(value, str) else as_json(value)


def rows_of(page: PageRows, declared: pa.Schema | None, flatten: int, bad_rows: BadRows | None, path: str) -> RowPiece:
    """Return the rows as dicts for a `declared` schema, and else as they are written, which `JsonRows` flattens.

    Bad rows go to `bad_rows` under the endpoint's `path`. Without it, a value that does not fit is found later.
    """
    reasons = {index: "a row is not an object" for index, row in enumerate(page.rows) if type(row) is not dict}
    if reasons and bad_rows is None:
        row = redact(page.cells()[min(reasons)].as_py())[:200]
        message = f"{page.url} answered with a row that is not an object: {row}"
        raise RunError(Code.READ_FAILED, message, f"Check the path of the rows. {SET_ASIDE}")
    rows: RowPiece
    if declared is None:
        rows = page.cells()
    else:
        rows = [{} if index in reasons else row for index, row in enumerate(page.rows)] if reasons else page.rows
        if flatten:
            names = declared.names
            rows = [flat_row(row, flatten, names, redact(path)) for row in rows]
        if bad_rows:
            reasons |= misfit_rows(rows, declared)
    if bad_rows and reasons:
        bad_rows.extend(bad_rows_of(page.cells(), reasons, redact(path)))
    return without_rows(rows, reasons)
