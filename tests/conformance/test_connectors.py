"""Every built-in connector passes the conformance suite."""

import pytest

from headrace.contract import Pushdown
from headrace.testing import TYPES, Kind, SinkConformance, SourceConformance
from tests.support.stores import open_store


class BuiltIn:
    kind: str

    @pytest.fixture
    def storage(self, request, tmp_path):
        return open_store(self.kind, tmp_path, request.getfixturevalue)


class TestReadingParquet(BuiltIn, SourceConformance):
    kind = "parquet"


class TestWritingParquet(BuiltIn, SinkConformance):
    kind = "parquet"


class ByTheEngine(BuiltIn):
    kind = "parquet"

    @pytest.fixture(autouse=True)
    def _opening_files(self, engine_files, request):
        yield
        if "type_name" in request.fixturenames:
            assert set(engine_files) == {"read", "write"}


class TestReadingParquetByTheEngine(ByTheEngine, SourceConformance):
    pass


class TestWritingParquetByTheEngine(ByTheEngine, SinkConformance):
    pass


class TestReadingCsv(BuiltIn, SourceConformance):
    kind = "csv"
    types = tuple(name for name in TYPES if name != "BLOB")

    def source_options(self, types):
        return {"types": types}


class TestWritingCsv(BuiltIn, SinkConformance):
    kind = "csv"


class TestReadingPostgres(BuiltIn, SourceConformance):
    kind = "postgres"

    def sorts(self, type_name):
        return True


class TestWritingPostgres(BuiltIn, SinkConformance):
    kind = "postgres"


class TestReadingDuckDB(BuiltIn, SourceConformance):
    kind = "duckdb"

    def sorts(self, type_name):
        return True


class TestWritingDuckDB(BuiltIn, SinkConformance):
    kind = "duckdb"


class TestReadingSQLite(BuiltIn, SourceConformance):
    kind = "sqlite"
    types = tuple(name for name in TYPES if name not in ("UBIGINT", "FLOAT", "DECIMAL(38,10)"))
    without = ("nan",)

    def verdict(self, kind, type_name):
        if kind == Kind.NULL or not type_name.startswith("TIME"):
            return Pushdown.EXACT
        return Pushdown.RESIDUAL if type_name == "TIME" or kind == Kind.EXCLUSION else Pushdown.SUPERSET

    def sorts(self, type_name):
        return not type_name.startswith("TIME")


class TestWritingSQLite(BuiltIn, SinkConformance):
    kind = "sqlite"
