"""The names of Headrace's files in an Iceberg table's location."""

import re
import secrets

from headrace.connectors.lakehouse.bookkeeping import BookkeepingNames
from headrace.errors import Code, RunError

POINTER = "headrace.checkpoint"
"""The table property that holds the name of the checkpoint."""

_STATE = re.compile(r"([0-9a-f]{16})_\d+")


class IcebergNames(BookkeepingNames):
    """Names checkpoint files in `data/` and without an extension, as some catalogs take no others.

    A renamed table keeps its location, and shares it with a new table of the old name. So a checkpoint is called
    SERIES_NUMBER, and each of a table's checkpoints has the series of the one before.
    """

    folder = "data/_headrace"
    claims = f"{folder}/claims"
    separator = "-"

    def __init__(self, table: str) -> None:
        self._table = table

    def new_state(self, current: str) -> str:
        return f"{_series(current) or secrets.token_hex(8)}_{super().new_state(current)}"

    def state_file(self, state: str, kind: str) -> str:
        if state.isdecimal():
            # As release 0.1 stored it.
            return BookkeepingNames().state_file(state, kind)
        if _series(state) is None:
            message = f"The property {POINTER} of {self._table} is damaged."
            raise RunError(Code.BAD_CHECKPOINT, message, "Restore it, or replace the table's rows with --full-refresh.")
        return super().state_file(state, kind)

    def is_own(self, state: str, current: str) -> bool:
        return _series(state) is not None and _series(state) == _series(current)


def _series(state: str) -> str | None:
    found = _STATE.fullmatch(state)
    return found[1] if found else None
