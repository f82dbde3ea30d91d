"""What a run has learned from the log about one mirror."""

import time

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Changes, LogPosition
from headrace.state.checkpoint import MirrorState

IDLE_SECONDS = 10
"""While a run is repeated, a position with no row is committed at most this often."""


@dataclass
class Logged:
    """The changes of one mirror since its stored position."""

    stored: LogPosition | None
    """As of the last commit that this run knows of."""
    changes: Changes

    def keys_for(self, state: MirrorState, key: pa.Schema) -> pa.Table | None:
        """Return the stale keys of a mirror with this state; None if the log was not read for such a one."""
        keys = self.changes.keys
        is_loaded = state.log == self.stored and state.rows_expected is None
        return keys if keys is not None and is_loaded and keys.schema == key else None

    def is_news(self, state: MirrorState, *, follows: bool) -> bool:
        """Whether the new position is worth a commit with no row."""
        if self.changes.position == state.log:
            return False
        is_idle = self.changes.keys is not None and not len(self.changes.keys)
        return not (follows and is_idle and 0 <= time.time() - (state.logged_at or 0) < IDLE_SECONDS)
