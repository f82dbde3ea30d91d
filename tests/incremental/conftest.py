import pytest

from tests.incremental.shop import Shop
from tests.support.stores import open_store


@pytest.fixture
def shop(project, pg) -> Shop:
    """An empty table `orders` in PostgreSQL, and a sink `copy` in a folder of Parquet files."""
    return Shop(project, pg, open_store("parquet", project.root, None))


@pytest.fixture(params=["postgres", "duckdb", "sqlite"])
def db_shop(request, project, pg) -> Shop:
    """The same, with the sink in each database."""
    return Shop(project, pg, open_store(request.param, project.root, request.getfixturevalue))
