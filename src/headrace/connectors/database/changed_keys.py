"""Collects the keys that a log names for one table, in bounded memory."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from headrace.classes import dataclass

MOST_BYTES = 6_000_000
"""The keys of one table become a list in one statement, which a server with its default limits must take."""
MOST_BYTES_IN_ALL = 100_000_000
_FEW_KEYS = 10_000
"""Up to this many are always read by key."""
_BATCH_KEYS = 20_000


@dataclass
class KeyBudget:
    """The memory that the keys of all tables of one log may still take."""

    left: int = MOST_BYTES_IN_ALL


class ChangedKeys:
    """The distinct keys of one subscription. It gives up once comparing the table costs less."""

    def __init__(
        self,
        schema: pa.Schema,
        to_batch: Callable[[Sequence[Any]], pa.RecordBatch | None],
        rows_estimated: int | None,
        budget: KeyBudget,
    ) -> None:
        """`to_batch` converts keys as `add` got them. It returns None if a filter cannot hold one of them."""
        self.reason: str | None = None
        """Why it has given up, as a clause that follows "as"."""
        self.bytes_read = 0
        self._to_batch = to_batch
        self._most_keys = max(rows_estimated // 2, _FEW_KEYS) if rows_estimated else None
        self._budget = budget
        self._pending: set[Any] = set()
        self._keys = schema.empty_table()
        self._distinct = 0

    def add(self, key: Any) -> None:
        """Add a key in any hashable form."""
        self._pending.add(key)
        if len(self._pending) >= _BATCH_KEYS:
            self._convert()
            if len(self._keys) > 2 * self._distinct:
                self._deduplicate()

    def give_up(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._pending.clear()
        self._keep(self._keys.schema.empty_table())

    def table(self) -> pa.Table | None:
        """Return the keys in their order, in which an index finds them fastest. None if there is a `reason`."""
        self._convert()
        self._deduplicate()
        pa.default_memory_pool().release_unused()
        return None if self.reason else self._keys.sort_by([(name, "ascending") for name in self._keys.schema.names])

    def _convert(self) -> None:
        pending, self._pending = list(self._pending), set()
        if self.reason or not pending:
            return
        if (batch := self._to_batch(pending)) is None:
            self.give_up("the log has a key that no filter can hold")
            return
        self._keep(pa.concat_tables([self._keys, pa.Table.from_batches([batch.cast(self._keys.schema)])]))

    def _deduplicate(self) -> None:
        if self._keys.column(0).num_chunks > 1 and len(self._keys):
            self._keep(self._keys.group_by(self._keys.schema.names, use_threads=False).aggregate([]))
        self._distinct = len(self._keys)
        if self._most_keys and self._distinct > self._most_keys:
            self.give_up("most of its keys have changed")
        elif self._keys.nbytes > MOST_BYTES or self._budget.left < 0:
            self.give_up("too many keys have changed to name them one by one")

    def _keep(self, keys: pa.Table) -> None:
        self._budget.left -= keys.nbytes - self._keys.nbytes
        self._keys = keys
