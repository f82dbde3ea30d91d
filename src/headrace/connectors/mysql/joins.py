"""Joins a sink's table with staged rows, in an order that is chosen here.

After a load, the server's statistics may still say that the table has one row, and its choice take quadratic time.
"""

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.mysql.declarations import MySQLSinkColumn
from headrace.connectors.mysql.definition import OWN_INDEX, ROW
from headrace.sql.quoting import quote_name


@dataclass(frozen=True)
class Join:
    """The table `t` and the staged rows `s`, which are numbered in ROW and have OWN_INDEX on their `keys`."""

    table: str
    staged: str
    keys: tuple[MySQLSinkColumn, ...]
    index: str | None
    """The table's index that finds rows by the keys, if it has one."""

    def pairs(self, match: str) -> str:
        """Return SQL for each pair of rows that `match`."""
        if self.index is None:
            hint = f" FORCE INDEX ({OWN_INDEX})" if any(key.is_indexable for key in self.keys) else ""
            return f"{self.table} AS t STRAIGHT_JOIN {self.staged} AS s{hint} ON {match}"
        return f"{self.staged} AS s STRAIGHT_JOIN {self.table} AS t FORCE INDEX ({quote_name(self.index)}) ON {match}"

    def first_rows(self) -> str:
        """Return a query for the number of one staged row of each key. GROUP BY sees only the start of a string."""
        strings = (pa.string(), pa.binary())
        forms = (key.sql(f"SHA2({key.identity}, 256)") if key.type in strings else key.sql() for key in self.keys)
        return f"SELECT min({ROW}) FROM {self.staged} GROUP BY {', '.join(forms)}"
