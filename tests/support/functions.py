"""Tables behind a Python function."""

from pathlib import Path

import pyarrow as pa

from tests.support.stores import Store

_MODULE = """\
from pathlib import Path

import pyarrow as pa


def read(source, columns, limit):
    rows = pa.ipc.open_stream(Path(__file__).with_name(f"{source.table}.arrows").read_bytes()).read_all()
    rows = rows.select(columns or rows.column_names)
    rows = rows if limit is None else rows[:limit]
    yield rows[:5]
    yield rows[5:]
"""


class FunctionStore(Store):
    """The function takes `columns` and `limit` at their word, so a wrong one shows in the rows."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "functions"
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "stored.py").write_text(_MODULE)
        self.catalog = {"type": "function", "module_path": str(self.folder), "function": "stored:read"}

    def put(self, table: str, rows: pa.Table) -> None:
        with pa.ipc.new_stream(str(self.folder / f"{table}.arrows"), rows.schema) as writer:
            writer.write_table(rows)
