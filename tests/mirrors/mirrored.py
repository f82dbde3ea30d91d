"""A table `t` in a database, and one mirror of it, which each run compares with the database's own answer."""

from tests.incremental.shop import refused
from tests.mirrors.history import assert_same, live
from tests.mirrors.targets import Table, Target

ROWS = 1300


def counts(report) -> tuple[int | None, ...]:
    [sink] = report.sinks
    return sink.rows_inserted, sink.rows_updated, sink.rows_deleted


def rows_read(report) -> int:
    return sum(scan.rows_read for scan in report.scans)


class Mirrored:
    def __init__(self, project, dialect: str, database, connection, target: Target) -> None:
        self.project, self.dialect, self.database, self.target = project, dialect, database, target
        self.cursor = connection.cursor()
        project.catalog(shop={"type": dialect, **database.options}, target=target.catalog)
        self.source()
        self.sink()

    def source(self, **keys) -> None:
        self.project.source("t", "shop", **keys)

    def sink(self, sql: str = "FROM t", mode: str = "mirror", **settings) -> None:
        strategy = {"mode": mode, **settings}
        self.project.sink("copy", catalog="target", table=self.target.table, sql=sql, write_strategy=strategy)

    def execute(self, *statements: str) -> None:
        for statement in statements:
            self.cursor.execute(statement)

    def create(self, columns: str = "id int PRIMARY KEY, n int, s varchar(20)", rows=None) -> None:
        """By default the ids are 10, 20 and so on."""
        self.execute(f"CREATE TABLE t ({columns})")
        self.insert([(10 * number, number, f"row {number}") for number in range(1, ROWS + 1)] if rows is None else rows)

    def insert(self, rows: list[tuple]) -> None:
        values = ", ".join([f"({', '.join(['%s'] * len(rows[0]))})"] * len(rows))
        self.cursor.execute(f"INSERT INTO t VALUES {values}", [value for row in rows for value in row])

    def answer(self, sql: str = "SELECT * FROM t") -> Table:
        self.cursor.execute(sql)
        return self.target.holding(Table.of_cursor(self.cursor))

    def check(self, answer: str | Table = "SELECT * FROM t") -> None:
        assert_same(live(self.target.read()), self.answer(answer) if isinstance(answer, str) else answer)

    def run(self, answer: str | Table = "SELECT * FROM t", **options):
        report = self.project.load().run(**options)
        self.check(answer)
        return report

    def run_on_little(self, answer: str = "SELECT * FROM t", **options) -> tuple[int | None, ...]:
        """Returns the counts of a run that must read under a third of the rows."""
        report = self.run(answer, **options)
        assert [mirror.changes for mirror in report.mirrors] == ["compare"] and rows_read(report) < ROWS / 3
        return counts(report)

    def refuse(self, code: str) -> str:
        """Returns the error of a run that must fail, and leave the sink as it was."""
        before = self.target.read()
        error = refused(lambda: self.project.load().run(), code)
        assert_same(self.target.read(), before)
        return error
