import pyarrow as pa
import pytest

from tests.support.stores import ParquetStore

AWKWARD = "it's \\ $n ${n}\né%"
ORDERS = pa.table(
    {
        "id": [1, 2, 3, 4],
        "tenant": ["acme", "007", AWKWARD, "acme"],
        "day": pa.array(["2024-12-31", "2025-01-01", "2025-01-02", "2025-01-03"]).cast(pa.date32()),
    }
)


@pytest.fixture
def shop(project):
    """A project with the source `orders`, on the catalog `lake`."""
    (store := ParquetStore(project.root)).put("orders", ORDERS)
    project.catalog(lake=store.catalog)
    project.source("orders", "lake")
    return project


def rows(project, name: str) -> list[tuple]:
    return [tuple(row.values()) for row in project.read(name).read_all().to_pylist()]


def problems(project) -> list[tuple]:
    return [(found.code, found.file, found.line) for found in project.compile().diagnostics]
