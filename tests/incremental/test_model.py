"""Random inserts, updates, late ties, runs, crashes, filter changes and replays, against a simple model."""

import os
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.support.projects import ProjectFiles

KINDS = st.sampled_from("abc")
ACCEPTED = st.sampled_from(["a", "b", "ab", "bc", "abc"])
SEEDS = int(os.environ.get("HISTORIES", "3"))


class Model:
    """A row is (id, at, kind). The model remembers every row for ever, which Headrace does not."""

    def __init__(self, lookback: int) -> None:
        self.lookback = lookback
        self.filters = {"native": "abc", "source": "abc", "downstream": "abc"}
        self.source, self.seen, self.sink = Counter(), Counter(), Counter()
        self.mark = None

    def read(self, wanted) -> Counter:
        passes = set(self.filters["native"]) & set(self.filters["source"])
        return Counter({row: n for row, n in self.source.items() if row[2] in passes and wanted(row[1])})

    def deliver(self, rows: Counter) -> None:
        self.sink += Counter({row: n for row, n in rows.items() if row[2] in self.filters["downstream"]})

    def run(self) -> None:
        rows = self.read(lambda at: self.mark is None or at >= self.mark - self.lookback)
        self.deliver(rows - self.seen)
        self.seen |= rows
        self.mark = max([at for _, at, _ in rows] + [self.mark] * (self.mark is not None), default=None)

    def replay(self, start: int) -> None:
        rows = self.read(lambda at: start <= at <= self.mark)
        self.deliver(rows - self.sink)
        self.seen |= rows


def machine_for(killer):
    class History(RuleBasedStateMachine):
        @initialize(
            lookback=st.sampled_from([0, 2]),
            accepted=ACCEPTED,
            where=st.sampled_from(["native", "source", "downstream"]),
        )
        def start(self, lookback, accepted, where):
            self.folder = tempfile.TemporaryDirectory()
            catalogs = {name: {"type": "sqlite", "path": f"{name}.db"} for name in ("shop", "target")}
            self.project = ProjectFiles(Path(self.folder.name), **catalogs)
            self.model, self.clock, self.ids = Model(lookback), 10, 0
            self.sql("shop", "CREATE TABLE t (id INTEGER, at INTEGER, kind TEXT)")
            self.change_filter(where, accepted)
            self.insert(list("abcab"), True)

        def teardown(self):
            if hasattr(self, "folder"):
                self.folder.cleanup()

        def sql(self, database: str, statement: str, *values) -> list:
            with closing(sqlite3.connect(self.project.root / f"{database}.db")) as connection, connection:
                return connection.execute(statement, values).fetchall()

        def stored(self, table: str) -> list:
            exists = self.sql("target", "SELECT 1 FROM sqlite_schema WHERE name = ?", table)
            return self.sql("target", f"SELECT * FROM {table}") if exists else []

        def add(self, *row) -> None:
            self.sql("shop", "INSERT INTO t VALUES (?, ?, ?)", *row)
            self.model.source[row] += 1

        @rule(kinds=st.lists(KINDS, min_size=1, max_size=3), then_run=st.booleans())
        def insert(self, kinds, then_run):
            for kind in kinds:
                self.ids, self.clock = self.ids + 1, self.clock + 1
                self.add(self.ids, self.clock, kind)
            if then_run:
                self.run(True)

        @rule(kind=KINDS, back=st.integers(0, 2), is_twin=st.booleans())
        def late_tie(self, kind, back, is_twin):
            at = (self.model.mark or self.clock) - min(back, self.model.lookback)
            twins = [row for row in self.model.source if row[1] == at]
            self.ids += 1
            self.add(*(twins[0] if is_twin and twins else (self.ids, at, kind)))

        @rule(choice=st.integers(0, 50), kind=KINDS)
        def update(self, choice, kind):
            old = sorted(self.model.source)[choice % len(self.model.source)]
            self.clock += 1
            self.sql("shop", "UPDATE t SET at = ?, kind = ? WHERE id = ?", self.clock, kind, old[0])
            self.model.source[old[0], self.clock, kind] = self.model.source.pop(old)

        @rule(where=st.sampled_from(["native", "source", "downstream"]), accepted=ACCEPTED)
        def change_filter(self, where, accepted):
            self.model.filters[where] = accepted
            tests = {key: f"kind IN ({', '.join(map(repr, kinds))})" for key, kinds in self.model.filters.items()}
            keys = {"watermark_columns": "at", "watermark": {"lookback": self.model.lookback}}
            self.project.source("t", "shop", native_filter=tests["native"], filter=tests["source"], **keys)
            self.project.sink("copy", catalog="target", sql=f"FROM t WHERE {tests['downstream']}")

        @rule(pushdown=st.booleans())
        def run(self, pushdown):
            [sink] = self.project.load().run(pushdown=pushdown).sinks
            self.model.run()
            assert sink.watermark.get("at") == self.model.mark

        @rule(back=st.sampled_from([1, 4, 1000]), pushdown=st.booleans())
        def replay(self, back, pushdown):
            if self.model.mark is not None:
                self.project.load().replay(missing=True, start=self.model.mark - back, pushdown=pushdown)
                self.model.replay(self.model.mark - back)

        @rule(step=st.integers(1, 60), is_replay=st.booleans())
        def crash(self, step, is_replay):
            """The checkpoint's version tells whether the commit happened; the rows must agree with it."""
            is_replay &= self.model.mark is not None
            before = self.stored("_headrace_checkpoints")
            outcome = killer.run(self.project.root, at_step=step, **({"missing": True} if is_replay else {}))
            assert outcome in (["killed"], ["done"])
            if self.stored("_headrace_checkpoints") != before:
                self.model.replay(-1000) if is_replay else self.model.run()

        @invariant()
        def the_sink_is_the_models(self):
            assert Counter(self.stored("copy")) == self.model.sink

    return History


def test_headrace_agrees_with_the_model(killer):
    options = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(
        machine_for(killer), settings=settings(max_examples=SEEDS, stateful_step_count=25, **options)
    )
