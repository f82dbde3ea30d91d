"""An endpoint takes single comparisons, which is finer than a `Kind`. tests/connectors/rest_api tests those."""

import pytest

from headrace.contract import Pushdown
from headrace.testing import TYPES, SourceConformance
from headrace.testing.projects import ScratchProject
from tests.support.api import ApiStore


class TestReadingApis(SourceConformance):
    types = tuple(name for name in TYPES if name != "BLOB")

    @pytest.fixture
    def storage(self):
        store = ApiStore()
        with store.server:
            yield store

    @pytest.fixture
    def scratch(self, storage, tmp_path):
        return Rewriting(tmp_path / "conformance", storage=storage.catalog)

    def source_options(self, types):
        return {"filter_params": {}}

    def verdict(self, kind, type_name):
        return Pushdown.RESIDUAL


class Rewriting(ScratchProject):
    """Each table that is put adds an endpoint to the catalog."""

    def load(self):
        self.catalog()
        return super().load()
