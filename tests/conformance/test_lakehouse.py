"""Delta and Iceberg pass the conformance suite."""

import pytest

from headrace.testing import TYPES, SinkConformance, SourceConformance
from tests.support.lakehouse import LAKEHOUSES


class Lakehouse:
    kind: str

    @pytest.fixture
    def storage(self, tmp_path):
        return LAKEHOUSES[self.kind](tmp_path)


class TestReadingDelta(Lakehouse, SourceConformance):
    kind = "delta"
    types = tuple(name for name in TYPES if name not in ("UBIGINT", "TIME"))


class TestWritingDelta(Lakehouse, SinkConformance):
    kind = "delta"


class TestReadingIceberg(Lakehouse, SourceConformance):
    kind = "iceberg"
    types = tuple(name for name in TYPES if name != "UBIGINT")


class TestWritingIceberg(Lakehouse, SinkConformance):
    kind = "iceberg"
