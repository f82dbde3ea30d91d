"""What the server says of its binlog: whether it can be used, where it ends, and how much of it is visible."""

import re
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import pymysql
from pymysql.constants import ER

from headrace.classes import dataclass
from headrace.connectors.mysql.binlog.events import FIRST_OFFSET, Place, made_at
from headrace.connectors.mysql.binlog.statements import Xid
from headrace.connectors.mysql.connection import MySQLConnection
from headrace.connectors.mysql.server import MySQLServer, number_of
from headrace.errors import Code, RunError

_VARIABLES = (
    *("version", "hostname", "port", "log_bin", "binlog_format", "binlog_order_commits", "lower_case_table_names"),
    *("log_slave_updates", "log_replica_updates", "gtid_slave_pos", "wsrep_on"),
    "show_gipk_in_create_table_and_information_schema",
)
_REPLICA_COUNTERS = ("Slaves_running", "Com_start_slave", "Com_start_all_slaves", "Com_replica_start")
_DENIED = (ER.SPECIFIC_ACCESS_DENIED_ERROR, ER.ACCESS_DENIED_ERROR)
_TRIES = 100
"""How often the end of the binlog is asked for while its file is new, or was just removed."""
_LOOKS = 10
"""How often a moment is looked for in which no commit is under way."""


@dataclass(frozen=True)
class Horizon:
    """A place before which every transaction is visible, but for those named here."""

    place: Place
    committing: int = 0
    """How many of the last transactions before it may not be."""
    prepared: frozenset[Xid] = frozenset()
    """XA transactions that are not, even if their commit is before it."""
    made_at: int = 0
    """The second in which its file was made. Any later file of that name is of a later second."""

    @property
    def is_certain(self) -> bool:
        return not self.committing and not self.prepared


class Status:
    """The settings of a server at one moment."""

    def __init__(self, server: MySQLServer, connection: MySQLConnection) -> None:
        self._server = server
        self._settings = _shown(connection, "GLOBAL VARIABLES", _VARIABLES)
        version = self._settings["version"]
        self.is_mariadb = "MariaDB" in version
        is_new = not self.is_mariadb and [*map(int, re.findall(r"\d+", version)[:2])] >= [8, 2]
        self._show_end = "SHOW BINARY LOG STATUS" if is_new else "SHOW MASTER STATUS"
        [(self._user, started)] = connection.rows("SELECT CURRENT_USER(), UUID_SHORT() >> 24")
        self.identity = f"{self._settings['hostname']}:{self._settings['port']}/{started}"
        """Differs for another server, and after a restart: UUID_SHORT() starts with its id and the second of that."""
        self.folds_names = self._settings["lower_case_table_names"] != "0"
        self.hides_keys = self._settings.get("show_gipk_in_create_table_and_information_schema") == "OFF"
        """Whether a table may have a first column that its definition does not show."""
        self.obstacle: str | None = None
        """Why any table's rows may change with no entry in the binlog, as a clause that follows "as"."""
        self.unlogged = ""
        """Changes when the server may have applied another one's changes without logging them."""
        try:
            self._may_monitor = True
            self._look_for_obstacle(connection)
        except pymysql.MySQLError as error:
            if number_of(error) not in _DENIED:
                raise
            self._may_monitor = False

    @property
    def wrong_settings(self) -> dict[str, str]:
        """What keeps the server from logging rows, each with its fix. That is SQL, so other steps are comments."""
        wrong = {}
        if self._settings["log_bin"] != "ON":
            wrong["log_bin is off"] = (
                "-- Put log_bin = binlog under [mysqld] in the option file, and restart the server."
            )
        if (found := self._settings["binlog_format"]) != "ROW":
            fix = "SET PERSIST binlog_format = 'ROW';"
            if self.is_mariadb:
                fix = "SET GLOBAL binlog_format = 'ROW';\n-- Put binlog_format = ROW under [mysqld] in the option file."
            wrong[f"binlog_format is {found}, not ROW"] = f"{fix}\n-- Open sessions keep {found} until they reconnect."
        return wrong

    def horizon(self, connected: Callable[[], AbstractContextManager[MySQLConnection]]) -> Horizon:
        """Note what is visible now. Raises LOG_SETUP with all that keeps the binlog from being read."""
        for _ in range(_TRIES):
            with connected() as connection:
                is_ready = self._may_monitor and not self.wrong_settings
                [(now,)] = connection.rows("SELECT UNIX_TIMESTAMP()")
                horizon = self._visible(connection) if is_ready else Horizon(Place(0, FIRST_OFFSET, "none"))
                try:
                    second = made_at(connection, horizon.place)
                except pymysql.MySQLError as error:
                    if number_of(error) not in _DENIED:
                        raise
                    raise self._setup_error(may_read=False) from error
            if not is_ready:
                raise self._setup_error(may_read=True)
            # Only its second tells a file from the one that a reset puts in its place, so that second must be over.
            if second is not None and not 0 <= second - int(now) <= 1:
                return replace(horizon, made_at=second)
            time.sleep(0.1)
        message = f"The binlog of {self._server} does not stay at {horizon.place.file} for long enough to be read."
        raise RunError(Code.READ_FAILED, message, "Check the server, and run again.")

    def end(self, connection: MySQLConnection) -> Place | None:
        """Return a place that no visible transaction is after. None if the binlog is off."""
        if self.is_mariadb:
            shown = _shown(connection, "STATUS", ("Binlog_snapshot_file", "Binlog_snapshot_position"))
            file = shown.get("Binlog_snapshot_file")
            return Place.of(file, shown["Binlog_snapshot_position"]) if file else None
        return next((Place.of(*row[:2]) for row in connection.rows(self._show_end)), None)

    def _visible(self, connection: MySQLConnection) -> Horizon:
        """Find the end, and then which commits are still under way. The server logs one before it shows its rows."""
        place = self.end(connection)
        assert place
        if self.is_mariadb:
            # This waits for the commits up to that place, but for those of XA transactions.
            connection.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            connection.rows("COMMIT AND NO CHAIN NO RELEASE")
            with connection.driver.cursor() as cursor:
                cursor.execute("XA RECOVER")
                xids = frozenset((data[: int(length)], data[int(length) :]) for _, length, _, data in cursor)
            return Horizon(place, prepared=xids)
        counts = []
        for _ in range(_LOOKS):
            # A transaction owns a GTID, or counts as anonymous, from before it is logged until it is visible.
            [(_, anonymous)] = connection.rows("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")
            [(owned,)] = connection.rows("SELECT @@global.gtid_owned")
            counts.append(int(anonymous) + owned.count("#"))
            if not counts[-1]:
                return Horizon(place)
        return Horizon(place, min(counts) if self._settings["binlog_order_commits"] == "ON" else sys.maxsize)

    def _look_for_obstacle(self, connection: MySQLConnection) -> None:
        settings = self._settings
        if any(row[2] or row[3] for row in connection.rows(self._show_end)):
            # They go by a session's default database, so TRUNCATE of any table may be left out.
            self.obstacle = "binlog_do_db or binlog_ignore_db keeps statements out of the binlog"
        option = "log_replica_updates" if "log_replica_updates" in settings else "log_slave_updates"
        if settings[option] == "OFF":
            counters = _shown(connection, "GLOBAL STATUS", _REPLICA_COUNTERS)
            self.unlogged = f"{sorted(counters.items())} {settings.get('gtid_slave_pos')}"
            if self.is_mariadb:
                is_replica = counters["Slaves_running"] != "0" or settings.get("wsrep_on") == "ON"
            else:
                is_replica = bool(connection.rows("SHOW REPLICA STATUS"))
            if is_replica:
                self.obstacle = f"the server is a replica, and {option} is off"

    def _setup_error(self, *, may_read: bool) -> RunError:
        wrong = self.wrong_settings
        monitor = "BINLOG MONITOR" if self.is_mariadb else "REPLICATION CLIENT"
        held = {"REPLICATION SLAVE": may_read, monitor: self._may_monitor}
        if lacking := [privilege for privilege, is_held in held.items() if not is_held]:
            user = "@".join("'" + part.replace("'", "''") + "'" for part in self._user.rsplit("@", 1))
            wrong[f"the user lacks {' and '.join(lacking)}"] = f"GRANT {', '.join(lacking)} ON *.* TO {user};"
        message = f"The binlog of {self._server} cannot be read: {'; '.join(wrong)}."
        hint = "\n".join(["Leave out 'changes: log', or hand this to an administrator:", *wrong.values()])
        return RunError(Code.LOG_SETUP, message, hint)


def _shown(connection: MySQLConnection, what: str, names: tuple[str, ...]) -> dict[str, str]:
    """Return those of the variables or counters that this server has."""
    return {row[0]: row[1] for row in connection.rows(f"SHOW {what} WHERE Variable_name IN {names}")}
