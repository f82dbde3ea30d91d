import pytest

from headrace.contract import Pushdown
from headrace.testing import SourceConformance
from tests.support.functions import FunctionStore


class TestReadingFunctions(SourceConformance):
    @pytest.fixture
    def storage(self, tmp_path):
        return FunctionStore(tmp_path)

    def verdict(self, kind, type_name):
        return Pushdown.RESIDUAL
