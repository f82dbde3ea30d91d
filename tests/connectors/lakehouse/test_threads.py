"""The sinks of one catalog load side by side, on threads of one process."""

from tests.connectors.lakehouse.support import as_tuples, load_side_by_side


def test_tables_of_one_catalog_are_created_and_merged_at_once(lake):
    for table in load_side_by_side(lake):
        assert as_tuples(lake.store.get(table)) == [(1, table), (2, table)]
