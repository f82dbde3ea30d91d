"""A random history of a mirror with `changes: log`, among other writers and mishaps of the log."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import headrace
from tests.logs.mishaps import MISHAPS, Backup
from tests.logs.neighbour import Neighbour
from tests.logs.writers import MOMENTS, Transaction, at_moments, connect, meanwhile
from tests.mirrors.changing_table import KEYS
from tests.mirrors.history import History, assert_same, live
from tests.mirrors.targets import SINKS, Table

SINK_ORDER = (*SINKS, *["sqlite"] * 9, "postgres", "postgres", "mysql", "duckdb", "parquet")
"""Cheap sinks come more often. Its length is a prime, so that each sink meets each source and key."""
KEY_ORDER = (*KEYS, "integer", "text", "composite")


class LogHistory(History):
    """`databases` has a database by dialect.

    `tally` counts the runs by how they found their changes; for those by the log, it sums `rows_read` and `rows`.
    """

    def __init__(self, seed: int, folder: Path, databases: dict, killer, log: list[str], tally: Counter) -> None:
        self.folder, self.tally, self.runs = folder, tally, (5, 5, 4, 4, 4)[seed % 5]
        self.dialect = self.kinds(seed)[0]
        self.database = databases[self.dialect]
        self.mishaps = MISHAPS[self.dialect](self.database, lambda: self.change_rows(2))
        self.mishaps.clean()
        self.connection = connect(self.database, self.dialect)
        super().__init__(seed, folder, {name: (db, self.connection) for name, db in databases.items()}, killer, log)
        self.declared = replace(self.declared, changes="log")
        self.open: list[Transaction] = []
        self.earlier: list[tuple[dict, list[tuple]]] = []
        """The columns and rows of the table before each run."""
        self.backup = None
        self.neighbour: Neighbour | None = None
        self.is_calm = False
        """Whether the last run has left a position to go on from, and only rows have changed since."""
        self.has_gap = False
        """Whether the log has since lost changes, and nothing else has happened."""

    def kinds(self, seed: int) -> tuple[str, str, str]:
        return list(MISHAPS)[seed % 2], SINK_ORDER[seed % len(SINK_ORDER)], KEY_ORDER[seed % len(KEY_ORDER)]

    def play(self) -> None:
        try:
            self.start()
            for number in range(self.runs):
                is_last = number == self.runs - 1
                if number and not is_last:
                    self.disturb()
                self.write(is_first=not number)
                self.earlier.append((dict(self.table.kinds), self.table.rows()))
                self.run_somehow(is_last=is_last)
                if number < 2 and self.found.rows and not self.backup and self.random.random() < 0.1:
                    self.back_up()
        finally:
            self.disconnect()

    def start(self) -> None:
        random = self.random
        self.table.insert(random.choice([2, 30, 45, 60, 60, 80]))
        self.edit(random.randint(0, 3))
        if self.dialect == "postgres" and random.random() < (0.2 if self.table.has_primary_key else 0.7):
            self.befall("log_whole_rows")
        if random.random() < 0.15:
            self.neighbour = Neighbour(self)
            self.neighbour.run_alone()
        if random.random() < 0.08:
            self.declared = replace(self.declared, changes="compare")
        self.mishaps.flush()

    def write(self, *, is_first: bool) -> None:
        """Commits some changes, and begins, continues and ends long transactions."""
        random = self.random
        for transaction in list(self.open):
            transaction.change(random.randint(0, 1))
            if random.random() < 0.6:
                self.end(transaction)
        if len(self.open) < 2 and random.random() < 0.25:
            self.log.append("BEGIN a long transaction")
            self.open.append(Transaction(self.table, connect(self.database, self.dialect), random))
            self.open[-1].change(random.randint(1, 3))
        if not is_first:
            self.change_rows(random.choice([0, 1, 2, 3, 4]))

    def change_rows(self, number: int) -> None:
        if number:
            transaction = Transaction(self.table, self.connection, self.random)
            transaction.change(number)
            transaction.end()
        if self.neighbour:
            self.neighbour.change()

    def end(self, transaction: Transaction) -> None:
        self.log.append("end a long transaction")
        self.open.remove(transaction)
        transaction.end()
        transaction.connection.close()

    def end_all(self) -> None:
        """Comes before what would wait for their locks."""
        for transaction in list(self.open):
            self.end(transaction)

    def disconnect(self) -> None:
        for connection in (self.connection, *(transaction.connection for transaction in self.open)):
            connection.close()
        self.open = []

    def disturb(self) -> None:
        random, start, declared = self.random, len(self.log), self.declared
        if random.random() < 0.025:
            self.restart(crash=random.random() < 0.5)
        if random.random() < 0.4:
            self.end_all()
            self.change_much()
            self.mishaps.flush()
        if random.random() < 0.1:
            self.end_all()
            self.befall(random.choice(self.mishaps.OTHERS))
            self.table.insert(10)
        if self.backup and random.random() < 0.5:
            self.restore()
        is_switched = random.random() < (0.06 if self.declared.changes == "log" else 0.6)
        has_gap = random.random() < 0.14
        if (is_switched or has_gap) and random.random() < 0.4:
            self.go_back()
        if is_switched:
            self.declared = replace(self.declared, changes="compare" if self.declared.changes == "log" else "log")
            self.log.append(f"switch to {self.declared.changes}")
        if len(self.log) > start or self.declared != declared:
            self.is_calm = False
        if has_gap:
            self.befall(random.choice(self.mishaps.GAPS))
            self.has_gap, self.is_calm = self.is_calm, False

    def befall(self, mishap: str) -> None:
        self.log.append(f"MISHAP {mishap}")
        getattr(self.mishaps, mishap)()

    def restart(self, *, crash: bool) -> None:
        """A crash of PostgreSQL loses the latest commits, which a run may have seen."""
        self.log.append(f"RESTART, {crash=}")
        self.mishaps.restart(crash=crash)
        self.disconnect()
        self.connection = connect(self.database, self.dialect)
        self.table.cursor = self.connection.cursor()
        if crash and self.sink == self.dialect == "postgres":
            # The sink is on that server, and may have lost its latest commits too.
            self.found, self.layout = self.target.read(), None
            self.is_loading |= not self.found.rows

    def go_back(self) -> None:
        """Gives the table the rows of an earlier run, whose checksums may still be stored."""
        kinds, rows = self.random.choice(self.earlier)
        if list(kinds.items()) == list(self.table.kinds.items()):
            self.end_all()
            self.table.restore(rows)

    def back_up(self) -> None:
        self.log.append("back the sink up")
        self.backup = Backup(self.target, self.folder), self.declared, self.found, self.layout, self.is_loading

    def restore(self) -> None:
        backup, declared, found, layout, is_loading = self.backup
        is_same_table = (declared, found.columns, layout) == (self.declared, self.found.columns, self.layout)
        if backup.is_of_files or (is_same_table and layout and not self.keeps_key):
            self.log.append("RESTORE the sink")
            backup.restore()
            self.found, self.layout, self.is_loading = found, layout, is_loading
            assert_same(self.target.read(), found)
        self.backup = None

    def load(self):
        return self.neighbour.run_both() if self.neighbour and self.random.random() < 0.5 else super().load()

    def run_somehow(self, *, is_last: bool) -> None:
        if self.neighbour and not is_last and self.random.random() < 0.3:
            self.neighbour.run_alone()
        if not is_last and self.random.random() < 0.3:
            self.run_among_writers()
        else:
            super().run_somehow(is_last=is_last)
        self.has_gap = False
        if self.neighbour and is_last:
            self.neighbour.run_alone()

    def run_among_writers(self) -> None:
        """The sink must be the answer of one instant. The run may fail only if the log is taken away under it."""
        random, answers = self.random, [self.expected()]
        mishap = random.choice(self.mishaps.GAPS) if random.random() < 0.12 else None
        moments = set(random.sample(MOMENTS, 1 if mishap else random.randint(1, 4)))
        in_thread = not mishap and random.random() < 0.4
        # How much a thread gets done differs from one try to the next, and must not change the rest of the history.
        later = Random(random.random())

        def write() -> None:
            if self.open and random.random() < 0.4:
                self.end(self.open[0])
            else:
                self.change_rows(random.randint(1, 2))
            answers.append(self.expected())

        def act(moment: str) -> None:
            if moment in moments:
                moments.remove(moment)
                self.log.append(f"  {moment}:")
                if mishap:
                    self.is_calm = self.has_gap = False
                    self.befall(mishap)
                    answers.append(self.expected())
                write()

        self.declare()
        report, had_writers = None, bool(self.open) or in_thread
        try:
            with meanwhile(write, random) if in_thread else at_moments(act):
                report = self.project.load().run("copy")
        except headrace.HeadraceError as error:
            self.log.append(f"  {error}")
            if not mishap or moments:
                raise
        self.random.seed(later.random())
        rows = live(self.target.read()).exactly()
        expected = next((answer for answer in answers if answer.exactly() == rows), answers[0])
        if report:
            self.check_run(report, expected)
        else:
            self.check_stopped(expected)
        if mishap or (had_writers and not (report and report.mirrors[0].changes == "log")):
            self.is_calm = False

    def run_killed(self) -> None:
        super().run_killed()
        self.is_calm = False

    def run_twice(self) -> None:
        """With two sinks each of the runs may lose one."""
        if self.neighbour:
            return self.run()
        super().run_twice()
        self.is_calm = False

    def run_in_another_mode(self) -> None:
        self.end_all()
        super().run_in_another_mode()
        self.is_calm = False

    def check_run(self, report, expected: Table) -> None:
        """The log must be used wherever nothing speaks against it, and a gap must be reported."""
        can_use_log = self._can_use_log
        super().check_run(report, expected)
        [mirror] = report.mirrors
        codes = [str(found.code) for found in report.diagnostics]
        rows_read = sum(scan.rows_read for scan in report.scans)
        self.log.append(f"  {rows_read} rows read; {codes}")
        if can_use_log and self.is_calm:
            assert mirror.changes == "log" and "HR-313" not in codes, f"the log was not used: {mirror.reason}"
        if can_use_log and self.has_gap:
            is_reported = "HR-313" in codes or ("HR-312" in codes and "no slot" in mirror.reason)
            assert mirror.changes == "compare" and is_reported, "a gap was not reported"
        self.tally[mirror.changes] += 1
        if mirror.changes == "log":
            self.tally.update(rows_read=rows_read, rows=len(self.earlier[-1][1]))
        # An open transaction can keep a slot from being made, and a new position from being trusted.
        self.is_calm = mirror.changes == "log" or not self.open

    @property
    def _can_use_log(self) -> bool:
        declared, own_key = self.declared, self.declared.own_key(self.table)
        is_plain = declared.changes == "log" and declared.shape != "distinct" and self.sink != "file"
        return bool(is_plain and self.table.has_primary_key and own_key and self.key == own_key and self.found.rows)
