"""What both halves of the suite ask of the test that subclasses them."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pytest

from headrace.testing.projects import ScratchProject
from headrace.testing.values import TYPES


class Storage(Protocol):
    """An empty storage, which is filled and read back without Headrace."""

    @property
    def catalog(self) -> Mapping[str, object]:
        """Its entry in profiles.yaml, with `type`."""

    def put(self, table: str, rows: pa.Table) -> None:
        """Create a table with these rows."""

    def get(self, table: str) -> pa.Table:
        """All rows of a table. A column may come as text that DuckDB can cast. Only the sink half calls this."""


class Conformance:
    """The base of both halves. A subclass defines the fixture `storage`, which gives a new `Storage` for each test."""

    types: Collection[str] = TYPES
    """Those of `TYPES` that the storage has."""

    without: Collection[str] = ()
    """Values that it cannot hold, as `headrace.testing.values` spells them, such as `nan`."""

    def source_options(self, types: Mapping[str, str]) -> Mapping[str, object]:
        """The `options` of a source on a table whose columns have these types."""
        return {}

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "type_name" in metafunc.fixturenames:
            metafunc.parametrize("type_name", list(self.types))

    @pytest.fixture
    def scratch(self, storage: Storage, tmp_path: Path) -> ScratchProject:
        """A project in which the storage is the catalog `storage`."""
        return ScratchProject(tmp_path / "conformance", storage=storage.catalog)
