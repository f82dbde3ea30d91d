"""Makes a piece of rows from a page: flattened, and without its bad rows."""

import pyarrow as pa

from headrace.connectors.inference.json.flattening import flat_row
from headrace.connectors.records.bad_rows import bad_rows_of, misfit_rows, without_rows
from headrace.connectors.records.pieces import RowPiece
from headrace.connectors.rest_api.page import Page
from headrace.contract import BadRows
from headrace.contract.bad_rows import SET_ASIDE
from headrace.secrets import redact


def rows_of(page: Page, declared: pa.Schema | None, flatten: int, bad_rows: BadRows | None, path: str) -> RowPiece:
    """Return the rows as dicts for a `declared` schema, and else as they are written, which `JsonRows` flattens.

    Bad rows go to `bad_rows` under the endpoint's `path`. Without it, a value that does not fit is found later.
    """
    reasons = {index: "a row is not an object" for index, row in enumerate(page.rows) if type(row) is not dict}
    if reasons and bad_rows is None:
        row = redact(page.cells()[min(reasons)].as_py())[:200]
        raise page.fault(
            f"answered with a row that is not an object: {row}", f"Check the path of the rows. {SET_ASIDE}"
        )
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
