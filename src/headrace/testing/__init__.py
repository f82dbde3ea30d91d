"""The conformance suite for connectors. It needs pytest, and nothing else that Headrace does not need.

    class TestReadingMyStorage(SourceConformance):
        @pytest.fixture
        def storage(self, tmp_path):
            return MyStorage(tmp_path)

        def verdict(self, kind, type_name):
            return Pushdown.RESIDUAL if kind == Kind.LIKE else Pushdown.EXACT

Each test runs a real project, and compares its rows with those of plain DuckDB over the table in memory.
"""

import pytest

pytest.register_assert_rewrite("headrace.testing.sinks", "headrace.testing.sources")

from headrace.testing.filters import Kind  # noqa: E402
from headrace.testing.sinks import SinkConformance  # noqa: E402
from headrace.testing.sources import SourceConformance  # noqa: E402
from headrace.testing.suite import Storage  # noqa: E402
from headrace.testing.values import TYPES  # noqa: E402

__all__ = ["TYPES", "Kind", "SinkConformance", "SourceConformance", "Storage"]
