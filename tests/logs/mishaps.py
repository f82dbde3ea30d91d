"""What can befall the log of a random history's source, and its sink."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from tests.mirrors.targets import IcebergTarget, MySQLTarget, PostgresTarget, Target

_OWN_SLOTS = "FROM pg_replication_slots WHERE database = current_database()"


class PostgresMishaps:
    """`write` changes some rows."""

    GAPS = ("drop_slot", "advance_slot", "unpublish", "unpublish_for_a_while", "drop_publication")
    """After these the log lacks changes. They need no lock on the table's rows."""
    OTHERS = ("truncate", "log_whole_rows", "log_only_keys", "rewrite")

    def __init__(self, database, write: Callable[[], None]) -> None:
        self.database, self.write = database, write

    def clean(self) -> None:
        self.database.drop_slots()
        for (name,) in self.database.execute("SELECT pubname FROM pg_publication"):
            self.database.execute(f'DROP PUBLICATION "{name}"')

    def flush(self) -> None:
        """Makes all commits so far outlast a crash."""
        self.database.execute("SET synchronous_commit = on; SELECT pg_logical_emit_message(true, 'test', '')")

    def restart(self, *, crash: bool) -> None:
        self.database.server.restart("immediate" if crash else "fast")

    def drop_slot(self) -> None:
        self.write()
        self.database.drop_slots()

    def advance_slot(self) -> None:
        self.write()
        self.flush()
        self.database.execute(f"SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) {_OWN_SLOTS}")

    def unpublish(self) -> list[str]:
        names = [
            name for (name,) in self.database.execute("SELECT pubname FROM pg_publication_tables WHERE tablename = 't'")
        ]
        for name in names:
            self.database.execute(f'ALTER PUBLICATION "{name}" DROP TABLE t')
        self.write()
        return names

    def unpublish_for_a_while(self) -> None:
        for name in self.unpublish():
            self.database.execute(f'ALTER PUBLICATION "{name}" ADD TABLE t')

    def drop_publication(self) -> None:
        for (name,) in self.database.execute("SELECT pubname FROM pg_publication"):
            self.database.execute(f'DROP PUBLICATION "{name}"')
        self.write()

    def truncate(self) -> None:
        self.database.execute("TRUNCATE t")

    def log_whole_rows(self) -> None:
        self.database.execute("ALTER TABLE t REPLICA IDENTITY FULL")

    def log_only_keys(self) -> None:
        if self.database.execute("SELECT FROM pg_index WHERE indrelid = 't'::regclass"):
            self.database.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT")

    def rewrite(self) -> None:
        """Changes values with no entry in the log."""
        self.database.execute("ALTER TABLE t ALTER n TYPE integer USING 99 - n")


class MySQLMishaps:
    """The same, for MariaDB and MySQL."""

    GAPS = ("purge", "purge", "reset")
    OTHERS = ("truncate", "rotate", "rotate", "log_a_statement", "log_only_keys", "swap_tables")

    def __init__(self, database, write: Callable[[], None]) -> None:
        self.database, self.write = database, write

    def clean(self) -> None:
        """The server keeps nothing for a reader."""

    def flush(self) -> None:
        """Each commit outlasts a crash."""

    def restart(self, *, crash: bool) -> None:
        self.database.server.restart(kill=crash)

    def rotate(self) -> None:
        self.write()
        self.database.execute("FLUSH BINARY LOGS")

    def purge(self) -> None:
        self.rotate()
        # MariaDB keeps a file until the commits in it are on disk.
        newest = self.database.execute("FLUSH ENGINE LOGS", "SHOW BINARY LOGS")[-1][0]
        while len(self.database.execute(f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")) > 1:
            time.sleep(0.01)

    def reset(self) -> None:
        """The names of files and the positions in them are then used again."""
        self.write()
        self.database.execute("RESET BINARY LOGS AND GTIDS" if self.database.server.name else "RESET MASTER")

    def truncate(self) -> None:
        self.database.execute("TRUNCATE t")

    def log_a_statement(self) -> None:
        self.database.execute("SET binlog_format = 'STATEMENT'", "UPDATE t SET n = 99 - n WHERE g = 1")

    def log_only_keys(self) -> None:
        self.database.execute("SET binlog_row_image = 'MINIMAL'", "UPDATE t SET g = 3 - g WHERE n < 15")

    def swap_tables(self) -> None:
        fill = "INSERT INTO fresh SELECT * FROM t WHERE g <> 2"
        self.database.execute(
            "CREATE TABLE fresh LIKE t", fill, "RENAME TABLE t TO stale, fresh TO t", "DROP TABLE stale"
        )


MISHAPS = {"postgres": PostgresMishaps, "mysql": MySQLMishaps}


class Backup:
    """The rows and the checkpoint of a sink. One on a server fits only a table of the same columns and key."""

    def __init__(self, target: Target, folder: Path) -> None:
        self.target, self.folder = target, folder / "backup"
        self.is_of_files = not isinstance(target, PostgresTarget | MySQLTarget)
        self.tables = ("copy", "_headrace_checkpoints")
        if self.is_of_files:
            self.path = Path(target.catalog["path"])
            _copy(self.path, self.folder)
        else:
            for table in self.tables:
                target.execute(f"DROP TABLE IF EXISTS old_{table}")
                target.execute(f"CREATE TABLE old_{table} AS SELECT * FROM {table}")

    def restore(self) -> None:
        if isinstance(self.target, IcebergTarget):
            self.target.store.client.engine.dispose()
        if self.is_of_files:
            _copy(self.folder, self.path)
        else:
            for table in self.tables:
                self.target.execute(f"DELETE FROM {table}")
                self.target.execute(f"INSERT INTO {table} SELECT * FROM old_{table}")


def _copy(source: Path, destination: Path) -> None:
    """Replaces a folder, or a database's file and its journals."""
    if source.is_dir():
        shutil.rmtree(destination, ignore_errors=True)
        shutil.copytree(source, destination)
    else:
        for file in destination.parent.glob(f"{destination.name}*"):
            file.unlink()
        for file in source.parent.glob(f"{source.name}*"):
            shutil.copy(file, f"{destination}{file.name.removeprefix(source.name)}")
