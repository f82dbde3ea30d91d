"""One random history of a source, a declaration and a sink. After each run the sink is compared with the database."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random

import pyarrow.parquet as pq
import pytest

from headrace.run.mirrors import ranges
from tests.incremental.shop import refused
from tests.mirrors.changing_table import KEYS, ChangingTable
from tests.mirrors.declaration import SHAPES, Declaration
from tests.mirrors.targets import FILE_SINKS, SINKS, Table, open_target
from tests.support.projects import ProjectFiles

RUNS = 4
MARK = "__deleted_at"
ROW_CHANGES = {"insert": 4, "update": 10, "delete": 4, "change_key": 1, "update_key": 2, "swap_keys": 2, "add_twins": 1}
"""Changes of a few rows, with their weights."""
DDL = ("add_column", "drop_column", "rename_column", "retype_column", "make_again")


def chosen_seeds(default: int) -> range:
    """HISTORIES seeds, from FIRST_SEED on."""
    first = int(os.environ.get("FIRST_SEED", "0"))
    return range(first, first + int(os.environ.get("HISTORIES", default)))


def sink_of(seed: int) -> str:
    return SINKS[seed % len(SINKS)]


def key_of(seed: int) -> str:
    """The first 54 seeds, and each 54 after them, pair each kind of key with each sink."""
    return list(KEYS)[(seed + seed // 18) % len(KEYS)]


def live(table: Table, *, marked: bool = False) -> Table:
    """The rows that are not marked as deleted, or those that are, without the mark."""
    columns = tuple(name for name in table.columns if name != MARK)
    marks = table.values([MARK]) if MARK in table.columns else [(None,)] * len(table.rows)
    rows = (row for row, (mark,) in zip(table.values(columns), marks, strict=True) if (mark is not None) == marked)
    return Table(columns, tuple(rows))


def counts_between(old: Table, new: Table, key: tuple[str, ...]) -> tuple[int, int, int]:
    """Rows inserted, updated and deleted. Of the rows of one key that differ, as many as can be paired are updated."""
    before, after = (
        Counter(zip(t.values(key), t.values(new.columns), strict=True) if t.rows else ()) for t in (old, new)
    )
    more, fewer = (Counter(own for own, _ in rows.elements()) for rows in (after - before, before - after))
    updated = (more & fewer).total() if key else 0
    return more.total() - updated, updated, fewer.total() - updated


def has_only_gained_columns(old: Table, new: Table) -> bool:
    """Whether `new` is the old rows with more columns, which are NULL."""
    added = [name for name in new.columns if name not in old.columns]
    is_wider = old.columns and added and {*old.columns} < {*new.columns}
    is_blank = all(value is None for row in new.values(added) for value in row)
    return bool(is_wider and is_blank and new.exactly(old.columns) == old.exactly(old.columns))


def assert_same(found: Table, expected: Table) -> None:
    assert sorted(found.columns) == sorted(expected.columns), f"columns {found.columns}, not {expected.columns}"
    rows, wanted = found.exactly(), expected.exactly()
    extra, missing = rows - wanted, wanted - rows
    assert not (extra or missing), (
        f"wrong rows of {sorted(found.columns)}: extra {list(extra)[:5]}, missing {list(missing)[:5]}"
    )


def failure_of(make: Callable[..., "History"], seed: int, databases, killer=None) -> Exception | None:
    """Plays one history. What it did is in the notes of the failure."""
    log = []
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranges, "FEWEST_ROWS", (2, 2, 2, 3, 8)[seed % 5])
        try:
            make(seed, Path(folder), databases, killer, log).play()
        except (Exception, pytest.fail.Exception) as error:
            failure = AssertionError(f"The history of the seed {seed} failed: {error}")
            failure.add_note("\n".join(log))
            failure.__cause__ = error
            return failure
    return None


def assert_all_pass(make: Callable[..., "History"], seeds, databases, killer) -> None:
    failures = [failure for seed in seeds if (failure := failure_of(make, seed, databases, killer))]
    if failures:
        failures[0].add_note("\n".join(["", "All that failed:", *(str(failure)[:300] for failure in failures)]))
        raise failures[0]


class History:
    """`databases` has a database and a connection to it by dialect. With no `killer`, every run is in this process."""

    def __init__(self, seed: int, folder: Path, databases: dict, killer, log: list[str]) -> None:
        self.random = random = Random(seed)
        self.killer, self.log = killer, log
        self.source, self.sink, key_kind = self.kinds(seed)
        log.append(f"from {self.source} into {self.sink}, with a key of the kind {key_kind}")
        dialect = "mysql" if self.source == "mysql" else "postgres"
        database, connection = databases[dialect]
        self.table = ChangingTable(connection, dialect, key_kind, random, log)
        self.target = open_target(self.sink, folder, databases["mysql" if self.sink == "mysql" else "postgres"][0])
        shop = {"type": "filesystem", "path": "."} if self.source == "files" else {"type": dialect, **database.options}
        self.project = ProjectFiles(folder, shop=shop, target=self.target.catalog)
        if self.sink in ("postgres", "mysql"):
            self.target.drop()
        self.partitions = ["g"] if self.sink in ("delta", "iceberg", "parquet") and random.random() < 0.2 else []
        self.finds_key = self.table.has_primary_key and self.source != "files"
        self.declared = Declaration(key="default" if self.finds_key else "own")
        self.found = Table()
        """The sink, as it was last read."""
        self.is_loading = True
        """Whether the sink is empty, or has a part of a first load."""
        self.layout = None
        """The expressions and types of the sink's columns, unless a killed run may have changed them."""
        self.exported = None
        self.keeps_key = False
        """Whether the table's primary key has to stay, as it counts as the user's once another mode has written."""

    def kinds(self, seed: int) -> tuple[str, str, str]:
        """The kinds of the source, the sink and the key."""
        return self.random.choices(["postgres", "mysql", "files"], [5, 4, 1])[0], sink_of(seed), key_of(seed)

    def play(self) -> None:
        random = self.random
        self.table.insert(random.choice([2, 30, 45, 60, 60, 80]))
        self.edit(random.randint(0, 4))
        for number in range(RUNS):
            if number:
                self.change_rows(random.choice([0, 2, 3, 3, 4, 4, 5]))
            # Large changes make most ranges stale, and so hide faults. The last run shows what they left behind.
            if 0 < number < RUNS - 1:
                self.change_much()
            self.run_somehow(is_last=number == RUNS - 1)

    def run_somehow(self, *, is_last: bool) -> None:
        chance = self.random.random()
        if self.killer and not is_last and chance < (0.12 if self.is_loading else 0.05):
            self.run_killed()
        elif self.killer and chance > 0.985:
            self.run_twice()
        else:
            self.run()
            if not is_last and self.random.random() < 0.07:
                self.run_in_another_mode()

    def change_much(self) -> None:
        random = self.random
        if random.random() < 0.25:
            random.choice([self.table.grow, self.table.delete_many])()
        if random.random() < 0.22 and not self.keeps_key:
            getattr(self.table, random.choice(DDL))()
            self.change_rows(random.randint(0, 1))
        if random.random() < 0.3 and not self.keeps_key:
            self.edit(random.randint(1, 2))
        if random.random() < 0.08 and self.found.columns:
            self.log.append(f"{(action := random.choice(['empty', 'drop']))} the sink")
            getattr(self.target, action)()
            self.found, self.is_loading = self.target.read(), True

    def change_rows(self, number: int) -> None:
        for name in self.random.choices(list(ROW_CHANGES), list(ROW_CHANGES.values()), k=number):
            getattr(self.table, name)()

    def edit(self, number: int) -> None:
        for _ in range(number):
            self.declared = self.declared.edited(self.random, self.table)

    @property
    def key(self) -> tuple[str, ...] | None:
        """The mirror's key. None where it is open whether the primary key can be traced to the sink."""
        if declared := self.declared.key_columns(self.table):
            return declared
        own = self.declared.own_key(self.table) if self.finds_key else ()
        return None if own and self.declared.shape == "distinct" else own

    @property
    def marks(self) -> bool:
        return self.declared.marks and bool(self.key) and self.declared.has_unique_key(self.table)

    def expected(self) -> Table:
        return self.target.holding(self.declared.answer(self.table))

    def declare(self, **strategy) -> None:
        """Writes the project's files, and the file that stands for the table."""
        declared = replace(self.declared, changes=None) if "mode" in strategy else self.declared
        if "mode" not in strategy:
            strategy |= {"mode": "mirror", "key_columns": list(self.declared.key_columns(self.table))}
            strategy |= {"on_delete": "mark" if self.marks else "remove", "chunk_rows": self.declared.chunk_rows}
        strategy["partition_by"] = self.partitions
        strategy = {name: value for name, value in strategy.items() if value not in (None, [])}
        keys, sql = declared.source_keys(self.table), SHAPES[self.declared.shape]
        self.project.source("t", "shop", **keys)
        self.project.sink("copy", catalog="target", table=self.target.table, sql=sql, write_strategy=strategy)
        if self.source == "files" and (rows := self.table.as_arrow()) != self.exported:
            pq.write_table(rows, self.project.root / "t.parquet")
            self.exported = rows
        self.log.append(f"RUN {keys}; {sql}; {strategy}")

    def load(self):
        """Runs the mirror in this process, and returns the report."""
        return self.project.load().run("copy")

    def run(self) -> None:
        before, expected = self.found, self.expected()
        bound = None
        if self._is_comparable and self.key is not None and self.random.random() < 0.08:
            bound = counts_between(live(before), expected, self.key)[2]
            if bound:
                self.declare(max_deleted=bound - 1)
                refused(self.load, "HR-408")
                assert_same(self.target.read(), before)
        self.declare(max_deleted=bound)
        self.check_run(self.load(), expected)

    def check_run(self, report, expected: Table) -> None:
        """Checks the sink, and the counts of the report."""
        before, is_comparable = self.found, self._is_comparable
        [sink], [mirror] = report.sinks, report.mirrors
        counts = (sink.rows_inserted, sink.rows_updated, sink.rows_deleted)
        self.log.append(f"  {mirror.changes} ({mirror.reason}): {counts}")
        self.check(expected)
        assert self.key in (None, mirror.key), f"the key is {mirror.key}, not {self.key}"
        if is_comparable:
            assert counts == (model := counts_between(live(before), expected, mirror.key)), f"{counts}, not {model}"
        else:
            assert counts[0] - counts[2] == len(expected.rows) - len(live(before).rows), f"{counts} do not add up"
        if self.marks and is_comparable and before.rows:
            self._check_marked(before, expected)

    def run_killed(self) -> None:
        expected = self.expected()
        between_steps = self.is_loading and self.random.random() < 0.6
        moment = {"commits": 1} if between_steps else {"at_step": self.random.randint(1, self.random.choice([8, 40]))}
        if between_steps:
            self.declared = replace(self.declared, chunk_rows=15)
        self.declare()
        [outcome] = self.killer.run(self.project.root, **moment)
        self.log.append(f"  {moment}: {outcome}")
        assert outcome in ("killed", "done"), outcome
        if outcome == "done":
            self.check(expected)
        else:
            self.check_stopped(expected)

    def check_stopped(self, expected: Table) -> None:
        """After a run that did not end, the sink is as it was, or has the expected rows, or steps of a first load."""
        before, found = self.found, self.target.read()
        if self.sink == "mysql" and has_only_gained_columns(before, found):
            self.found, self.layout = found, None
        elif (found.columns, found.exactly()) != (before.columns, before.exactly()):
            if self.is_loading and len(live(found).rows) < len(expected.rows):
                assert not live(found).exactly() - expected.exactly(), "a part of a first load has other rows"
                self.found, self.layout = found, self._layout()
            else:
                self.check(expected)
        elif self.layout != self._layout():
            self.layout = None

    def run_twice(self) -> None:
        self.declare()
        outcomes = self.killer.run(self.project.root, copies=2)
        self.log.append(f"  twice at once: {outcomes}")
        # The later one finds that the checkpoint has moved, or that a file or a column changed while it read them.
        signs = ("HR-403", "during the run", "after this run was planned")
        failures = [found for found in outcomes if found != "done"]
        assert len(failures) < 2 and all(any(sign in found for sign in signs) for found in failures), outcomes
        self.check(self.expected())

    def run_in_another_mode(self) -> None:
        """The source may then go back to the rows that the stored checksums were made of."""
        rows = self.table.rows()
        self.change_rows(3)
        can_merge = self.key and self.declared.has_unique_key(self.table) and self.sink not in FILE_SINKS
        if can_merge and self.random.random() < 0.7:
            self.declare(mode="merge", key_columns=list(self.declared.own_key(self.table)))
        else:
            self.declare(mode="replace")
        self.project.load().run("copy")
        self.found = self.target.read()
        self.is_loading = not self.found.rows
        self.keeps_key = self.sink in ("postgres", "mysql", "duckdb", "sqlite")
        if self.random.random() < 0.6:
            self.table.restore(rows)

    def check(self, expected: Table) -> None:
        """Reads the sink, which must hold what `replace` would have written."""
        self.found = found = self.target.read()
        assert_same(live(found), expected)
        assert (MARK in found.columns) == self.marks, f"columns {found.columns}"
        if self.target.keeps_order and not (self.partitions and self.sink == "parquet"):
            assert live(found).columns == expected.columns, f"the order of the columns is {found.columns}"
        self.is_loading, self.layout = not expected.rows, self._layout()

    def _check_marked(self, before: Table, expected: Table) -> None:
        """Each row whose key has gone is marked, and one that was marked already keeps its time."""
        present = set(expected.values(self.key))
        gone = [row for row, key in zip(before.rows, before.values(self.key), strict=True) if key not in present]
        kept = Table(before.columns, tuple(gone))
        assert live(self.found, marked=True).exactly(expected.columns) == kept.exactly(expected.columns), "marked rows"
        if MARK in before.columns:
            times = (row for row in kept.values([*self.key, MARK]) if row[-1] is not None)
            assert set(times) <= set(self.found.values([*self.key, MARK])), "the time of a marked row has changed"

    @property
    def _is_comparable(self) -> bool:
        """Whether the sink's rows have the columns of the next run, so that its counts can be foretold."""
        return self._layout() == self.layout or not self.found.rows

    def _layout(self) -> tuple:
        columns = self.declared.columns(self.table)
        return {name: self.table.kinds.get(sql) for name, sql in columns.items()}, self.declared.shape == "unnest"
