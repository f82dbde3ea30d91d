"""Headrace finds the connector through its entry point, so the package must be installed."""

from pathlib import Path

import pyarrow as pa
import pytest

from headrace.testing import SourceConformance


class Shelf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.catalog = {"type": "shelf", "path": str(folder)}

    def put(self, table: str, rows: pa.Table) -> None:
        with pa.ipc.new_file(str(self.folder / f"{table}.arrow"), rows.schema) as writer:
            writer.write_table(rows, max_chunksize=7)


class TestReadingAShelf(SourceConformance):
    @pytest.fixture
    def storage(self, tmp_path):
        return Shelf(tmp_path)
