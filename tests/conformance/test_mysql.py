import pytest

from headrace.contract import Pushdown
from headrace.testing import Kind, SinkConformance, SourceConformance
from tests.support.mariadb import MySQLStore


class TestReadingMySQL(SourceConformance):
    without = ("nan", "inf", "-inf", "1900-01-01 00:00:00+00")

    @pytest.fixture
    def storage(self, mariadb_server):
        return MySQLStore(mariadb_server)

    def source_options(self, types):
        """MySQL's BOOLEAN is a TINYINT."""
        return {"types": {name: kind for name, kind in types.items() if kind == "BOOLEAN"}}

    def verdict(self, kind, type_name):
        return Pushdown.RESIDUAL if type_name == "BOOLEAN" and kind != Kind.NULL else Pushdown.EXACT

    def sorts(self, type_name):
        return type_name != "BOOLEAN"


class TestWritingMySQL(SinkConformance):
    without = ("nan", "inf", "-inf")

    @pytest.fixture
    def storage(self, mariadb_server):
        return MySQLStore(mariadb_server, indexes=False)
