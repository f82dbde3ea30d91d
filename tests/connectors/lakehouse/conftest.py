import pytest

from tests.connectors.lakehouse.support import Lake
from tests.support.lakehouse import LAKEHOUSES


@pytest.fixture(params=list(LAKEHOUSES))
def lake(request, tmp_path) -> Lake:
    return Lake(request.param, tmp_path)


@pytest.fixture
def delta(tmp_path) -> Lake:
    return Lake("delta", tmp_path)


@pytest.fixture
def iceberg(tmp_path) -> Lake:
    return Lake("iceberg", tmp_path)
