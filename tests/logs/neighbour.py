"""A second mirror in a random history's project, which shares the log and is not in every run."""

from dataclasses import replace

from tests.mirrors.history import History, assert_same
from tests.mirrors.targets import SQLiteTarget


class Neighbour:
    """The sink `other`, a mirror of the table `u`."""

    def __init__(self, history: History) -> None:
        self.project, self.table = history.project, history.table
        (folder := self.project.root / "neighbour").mkdir()
        self.target = SQLiteTarget(folder)
        self.table.cursor.execute("DROP TABLE IF EXISTS u")
        self.table.cursor.execute("CREATE TABLE u (id int PRIMARY KEY, n int)")
        self.table.cursor.execute("INSERT INTO u VALUES (1, 0), (2, 0), (3, 0)")
        self.project.catalog(beside=self.target.catalog)
        self.project.source("u", "shop", changes="log")
        self.project.sink("other", "u", "beside", table=self.target.table, write_strategy="mirror")

    def change(self) -> None:
        self.table.cursor.execute("UPDATE u SET n = n + 1 WHERE id = %s", [self.table.random.randint(1, 3)])

    def run_alone(self) -> None:
        self.table.log.append("RUN the mirror of u")
        self.project.load().run("other")
        assert_same(self.target.read(), self.table.query("SELECT * FROM u"))

    def run_both(self):
        """Returns the part of the report that is about the history's own mirror."""
        report = self.project.load().run()
        return replace(
            report,
            sinks=[sink for sink in report.sinks if sink.sink == "copy"],
            mirrors=[mirror for mirror in report.mirrors if mirror.sink == "copy"],
            scans=[scan for scan in report.scans if scan.source == "t"],
            diagnostics=[found for found in report.diagnostics if "'other'" not in found.message],
        )
