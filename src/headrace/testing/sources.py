"""The reading half of the suite: the rows are DuckDB's, and what should be pushed is pushed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors import connector_class
from headrace.contract import ListsTables, Pushdown
from headrace.run.results import ExplainedScan
from headrace.sql.quoting import fold, quote_name
from headrace.testing.filters import Kind, filters_on
from headrace.testing.oracle import answer, cast_like, multiset
from headrace.testing.projects import ScratchProject
from headrace.testing.suite import Conformance, Storage
from headrace.testing.values import ODD_NAMES, table_of


@dataclass(frozen=True)
class _Read:
    scan: ExplainedScan
    rows_read: int
    rows: int


class SourceConformance(Conformance):
    """The tests that every source must pass."""

    sends_limit = True
    """Whether a limit after exact filters reaches the storage."""

    def verdict(self, kind: Kind, type_name: str) -> Pushdown:
        """What `explain` must say of such a filter. Never asked about `Kind.LOCAL`."""
        return Pushdown.EXACT

    def sorts(self, type_name: str) -> bool:
        """Whether the storage does ORDER BY with LIMIT, and DISTINCT, on a column of this type."""
        return False

    def test_filters_order_and_distinct(self, storage: Storage, scratch: ScratchProject, type_name: str) -> None:
        rows = table_of(type_name, self.without)
        storage.put("t", rows)
        filters = filters_on(type_name)
        shaped = [
            "SELECT id, v FROM __self ORDER BY v, id LIMIT 3",
            "SELECT id, v FROM __self ORDER BY v DESC NULLS FIRST, id LIMIT 5",
            "SELECT DISTINCT v FROM __self",
        ]
        queries = [*(f"SELECT id, v FROM __self WHERE {sql}" for _, sql in filters), *shaped, "SELECT * FROM __self"]
        reads = self._read(scratch, rows, {"v": type_name}, queries)

        expected = {sql: Pushdown.RESIDUAL if k == Kind.LOCAL else self.verdict(k, type_name) for k, sql in filters}
        found = {sql: read for (_, sql), read in zip(filters, reads, strict=False)}
        assert {sql: read.scan.filters[0].pushdown for sql, read in found.items()} == expected
        exact = [sql for sql in found if expected[sql] == Pushdown.EXACT]
        assert {sql: found[sql].rows_read for sql in exact} == {sql: found[sql].rows for sql in exact}
        if wider := [found[sql].rows_read for sql in found if expected[sql] == Pushdown.SUPERSET]:
            assert min(wider) < len(rows), "no filter that is said to be a superset made the read smaller"
        for sql, read in zip(shaped, reads[len(filters) :], strict=False):
            assert read.rows_read == (read.rows if self.sorts(type_name) else len(rows)), sql

    def test_only_used_columns_are_asked_for(self, storage: Storage, scratch: ScratchProject) -> None:
        rows = pa.table({"a": [1, 2, 3], "b": [4, 5, 6], "c": [7, 8, 9], "d": [0, 1, 0]})
        storage.put("t", rows)
        queries = ["SELECT c, a FROM __self", "SELECT a + b AS c FROM __self", "SELECT a FROM __self WHERE d % 2 = 0"]
        reads = self._read(scratch, rows, {}, queries)
        assert [set(read.scan.columns) for read in reads] == [{"a", "c"}, {"a", "b"}, {"a", "d"}]

    def test_rows_are_counted_with_no_column(self, storage: Storage, scratch: ScratchProject) -> None:
        storage.put("t", pa.table({"a": [1, None, 3], "b": ["x", "y", None]}))
        scratch.source("t", "storage", options=self.source_options({}))
        scratch.joint("counted", "SELECT count(*) AS n FROM t")
        assert scratch.load().explain().scans[0].columns == ()
        assert scratch.load().read("counted").read_all().to_pylist() == [{"n": 3}]

    def test_a_limit_counts_rows_that_pass(self, storage: Storage, scratch: ScratchProject) -> None:
        storage.put("t", pa.table({"id": range(100)}))
        cases = {"plain": ("id IS NOT NULL", range(100)), "pushed": ("id >= 60", range(60, 100))}
        cases["kept"] = ("id % 7 = 6", range(6, 100, 7))
        for name, (sql, _) in cases.items():
            scratch.source(name, "storage", "t", filter=sql, limit=10, options=self.source_options({}))
            scratch.sink(f"{name}_rows", name)
        project = scratch.load()
        rows_read = {scan.source: scan.rows_read for scan in project.run().scans}
        for scan in project.explain().scans:
            ids = scratch.output(f"{scan.source}_rows")["id"].to_pylist()
            assert len(ids) == len(set(ids) & set(cases[scan.source][1])) == 10
            is_sent = self.sends_limit and scan.filters[0].pushdown == Pushdown.EXACT
            assert scan.limit == (10 if is_sent else None)
            assert rows_read[scan.source] == 10 or not is_sent

    def test_an_empty_read_has_every_column_and_type(self, storage: Storage, scratch: ScratchProject) -> None:
        rows = pa.table({"id": [1, 2], "name": [None, "b"], "price": [None, 2.5]})
        storage.put("filled", rows)
        storage.put("empty", rows[:0])
        options = self.source_options({"id": "BIGINT", "name": "VARCHAR", "price": "DOUBLE"})
        scratch.source("filled", "storage", filter="id > 2", options=options)
        scratch.source("empty", "storage", options=options)
        for name in ("filled", "empty"):
            assert scratch.load().read(name).read_all() == rows[:0]

    def test_odd_names(self, storage: Storage, scratch: ScratchProject) -> None:
        rows = pa.table({name: [number, number + 1, None] for number, name in enumerate(ODD_NAMES)})
        storage.put("t", rows)
        tests = " AND ".join(f"{quote_name(name)} > {number}" for number, name in enumerate(ODD_NAMES))
        [read] = self._read(scratch, rows, {}, [f"SELECT * FROM __self WHERE {tests}"])
        assert {found.pushdown for found in read.scan.filters} == {self.verdict(Kind.RANGE, "BIGINT")}

    def test_listed_tables_are_read_by_their_names(self, storage: Storage, scratch: ScratchProject) -> None:
        options = dict(storage.catalog)
        kind = connector_class(str(options.pop("type")))
        if not issubclass(kind, ListsTables):
            return
        tables = {name: pa.table({"id": [number]}) for number, name in enumerate(("t", "t_2", "Other"))}
        for name, rows in tables.items():
            storage.put(name, rows)
        listed = [table for table in kind(options, scratch.root).tables() if table.is_in_scope]
        assert sorted(fold(table.name) for table in listed) == sorted(map(fold, tables))
        for table in listed:
            scratch.source(fold(table.name), "storage", table.table, options=self.source_options({}))
        for name, rows in tables.items():
            assert scratch.load().read(fold(name)).read_all().to_pylist() == rows.to_pylist()
        assert not any(table.is_view for table in listed)

    def _read(
        self, scratch: ScratchProject, rows: pa.Table, types: Mapping[str, str], queries: Sequence[str]
    ) -> list[_Read]:
        """Runs each query as a source on the table `t`, all in one run, and checks its rows."""
        names = [f"s{number}" for number in range(len(queries))]
        wanted = [answer(sql, __self=rows) for sql in queries]
        for name, sql in zip(names, queries, strict=True):
            scratch.source(name, "storage", "t", sql=sql, options=self.source_options(types))
        parts = (f"SELECT '{name}' AS query, * FROM {name}" for name in names)
        scratch.sink("everything", sql=" UNION ALL BY NAME ".join(parts))
        report = scratch.load().run()
        scans = {scan.source: scan for scan in report.explained}
        rows_read = {scan.source: scan.rows_read for scan in report.scans}
        output = scratch.output("everything")
        for name, sql, expected in zip(names, queries, wanted, strict=True):
            found = output.filter(pc.field("query") == name).select(expected.column_names)
            assert multiset(cast_like(found, expected)) == multiset(expected), sql
        return [_Read(scans[name], rows_read.get(name, 0), len(e)) for name, e in zip(names, wanted, strict=True)]
