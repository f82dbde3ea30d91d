"""A mirror that reads PostgreSQL's log, and what the server says of its slot."""

from tests.mirrors.mirrored import Mirrored, rows_read


def warnings(report) -> list[str]:
    return [found.code for found in report.diagnostics]


class Logged(Mirrored):
    def source(self, **keys) -> None:
        super().source(**{"changes": "log", **keys})

    def options(self, **options) -> None:
        self.project.catalog(shop={"type": "postgres", **self.database.options, **options})

    def column(self, sql: str) -> list:
        return [value for (value,) in self.cursor.execute(sql)]

    def slots(self) -> list[str]:
        return self.column("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")

    def publications(self) -> list[str]:
        return self.column("SELECT pubname FROM pg_publication")

    def published(self) -> list[str]:
        return self.column("SELECT tablename FROM pg_publication_tables ORDER BY 1")

    def end_of_log(self) -> str:
        return self.column("SELECT pg_current_wal_insert_lsn()::text")[0]

    def has_released(self, place: str) -> bool:
        slots = "pg_replication_slots WHERE database = current_database()"
        return self.column(f"SELECT confirmed_flush_lsn >= '{place}' FROM {slots}") == [True]

    def explained(self) -> tuple[str, str]:
        [mirror] = self.project.load().explain().mirrors
        return mirror.changes, mirror.reason

    def by_log(self, answer: str = "SELECT * FROM t", **options) -> int:
        """Returns the rows read by a run that must use the log, and warn of nothing."""
        report = self.run(answer, **options)
        assert [mirror.changes for mirror in report.mirrors] == ["log"], report.mirrors
        assert not report.diagnostics
        return rows_read(report)

    def by_comparing(self, cause: str, answer: str = "SELECT * FROM t") -> list[str]:
        """Returns the warnings of a run that must compare, for that cause."""
        report = self.run(answer)
        [mirror] = report.mirrors
        assert mirror.changes == "compare" and cause in mirror.reason, mirror
        return warnings(report)
