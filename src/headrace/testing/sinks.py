"""The writing half of the suite: every value arrives, and rows and checkpoint change together or not at all."""

from collections.abc import Callable, Sequence
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.connectors import connector_class
from headrace.contract import LEDGER_SCHEMA, ChangesRows, Mode, NewCheckpoint, Sink, Stored, TableRef, Write
from headrace.errors import Code, RunError
from headrace.run.mirrors.stored_rows import UNFIT
from headrace.testing.oracle import cast_like, multiset
from headrace.testing.projects import ScratchProject
from headrace.testing.suite import Conformance, Storage
from headrace.testing.values import ODD_NAMES, table_of, table_of_all

_FIRST = pa.table({"id": [1, 2], "name": ["a", None]})
_SECOND = pa.table({"id": [2, 3], "name": ["", "c"]})
_BOTH = pa.concat_tables([_FIRST, _SECOND])
_KEYED = pa.schema([("id", pa.int64()), ("part", pa.string()), ("name", pa.string())])


class SinkConformance(Conformance):
    """The tests that every sink must pass."""

    def test_every_value_arrives_and_reads_back(
        self, storage: Storage, scratch: ScratchProject, type_name: str
    ) -> None:
        rows = table_of(type_name, self.without)
        assert _load(scratch, rows) == len(rows)
        _assert_holds(storage, rows)
        scratch.source("back", "storage", "t", options=self.source_options({"v": type_name}))
        assert multiset(cast_like(scratch.load().read("back").read_all(), rows)) == multiset(rows)

    def test_odd_names(self, storage: Storage, scratch: ScratchProject) -> None:
        rows = pa.table({name: [number] for number, name in enumerate(ODD_NAMES)})
        _load(scratch, rows)
        _load(scratch, rows)
        _assert_holds(storage, pa.concat_tables([rows, rows]))

    def test_append_adds_rows_and_matches_columns_by_name(self, storage: Storage, scratch: ScratchProject) -> None:
        storage.put("t", _FIRST)
        assert _load(scratch, _SECOND.select(["name", "id"])) == 2
        _assert_holds(storage, _BOTH)

    def test_replace_takes_the_new_rows_and_schema(self, storage: Storage, scratch: ScratchProject) -> None:
        storage.put("t", _FIRST)
        rows = pa.table({"id": ["x"], "price": [2.5]})
        _load(scratch, rows, "replace")
        _assert_holds(storage, rows)

    def test_a_new_column_is_added_and_a_missing_one_is_null(self, storage: Storage, scratch: ScratchProject) -> None:
        _load(scratch, _FIRST)
        later = pa.table({"id": [3], "price": [2.5]})
        _load(scratch, later)
        _assert_holds(storage, pa.concat_tables([_FIRST, later], promote_options="default"))

    def test_a_lossy_write_is_refused(self, storage: Storage, scratch: ScratchProject) -> None:
        _load(scratch, _FIRST)
        with pytest.raises(RunError, match=f"{Code.LOSSY_WRITE}.*id"):
            _load(scratch, pa.table({"id": ["3", "four"], "name": ["c", "d"]}))
        _assert_holds(storage, _FIRST)

    def test_an_empty_run(self, storage: Storage, scratch: ScratchProject) -> None:
        assert _load(scratch, _FIRST[:0]) == 0
        _assert_holds(storage, _FIRST[:0])
        _load(scratch, _FIRST)
        _load(scratch, _FIRST[:0])
        _assert_holds(storage, _FIRST)
        _load(scratch, _FIRST[:0], "replace")
        _assert_holds(storage, _FIRST[:0])

    @pytest.mark.parametrize("mode", ["append", "replace"])
    def test_a_run_that_fails_halfway_changes_nothing(
        self, storage: Storage, scratch: ScratchProject, mode: str
    ) -> None:
        _load(scratch, _FIRST)
        sql = "SELECT id, CASE WHEN id < 199999 THEN 'fine' ELSE error('late') END AS name FROM incoming"
        with pytest.raises(RunError, match="late"):
            _load(scratch, pa.table({"id": range(200_000)}), mode, sql)
        _assert_holds(storage, _FIRST)

    @pytest.mark.parametrize("mode", ["append", "replace"])
    def test_the_sink_may_be_the_source_of_its_run(self, storage: Storage, scratch: ScratchProject, mode: str) -> None:
        count = 70_000
        storage.put("t", pa.table({"id": range(count)}))
        scratch.source("old", "storage", "t", options=self.source_options({"id": "BIGINT"}))
        scratch.sink("t", catalog="storage", sql=f"SELECT id + {count} AS id FROM old", write_strategy=mode)
        scratch.load().run()
        _assert_holds(storage, pa.table({"id": range(0 if mode == "append" else count, 2 * count)}))

    @pytest.fixture
    def open_sink(self, storage: Storage, scratch: ScratchProject) -> Callable[..., Sink]:
        options = dict(storage.catalog)
        connector = connector_class(str(options.pop("type")))(options, scratch.root)
        return lambda **write: connector.sink(TableRef("t"), Write(incremental=True, **write))

    def test_checkpoint_and_ledger_are_stored_with_the_rows(
        self, storage: Storage, open_sink: Callable[[], Sink]
    ) -> None:
        with open_sink() as sink:
            assert sink.checkpoint() == Stored(exists=False, has_rows=False)
        first = _commit(open_sink, _FIRST, None, entries=3)
        second = _commit(open_sink, _SECOND, first.version, entries=2_000)
        with open_sink() as sink:
            assert sink.checkpoint() == Stored(True, True, second.version, second.document)
            ledger = pa.Table.from_batches(sink.ledger(second.version), LEDGER_SCHEMA)
            assert multiset(ledger) == multiset(second.ledger().read_all())
            with pytest.raises(RunError, match=Code.CONFLICT):
                list(sink.ledger(first.version))
        _assert_holds(storage, _BOTH)

    def test_a_checkpoint_can_change_alone(self, storage: Storage, open_sink: Callable[[], Sink]) -> None:
        moved = _commit(open_sink, None, _commit(open_sink, _FIRST, None).version)
        with open_sink() as sink:
            assert sink.checkpoint().version == moved.version
            sink.commit([], NewCheckpoint(moved.version, uuid4().hex, None, moved.ledger))
        with open_sink() as sink:
            assert sink.checkpoint().document is None
        _assert_holds(storage, _FIRST)

    def test_of_two_runs_from_one_version_only_one_commits(
        self, storage: Storage, open_sink: Callable[[], Sink]
    ) -> None:
        first = _commit(open_sink, _FIRST, None)
        with open_sink() as slow:
            slow.recover()
            token = slow.stage(_SECOND.to_reader())
            winner = _commit(open_sink, _SECOND, first.version)
            with pytest.raises(RunError, match=Code.CONFLICT):
                slow.commit([token], _checkpoint(first.version, 1))
        with pytest.raises(RunError, match=Code.CONFLICT):
            _commit(open_sink, _SECOND, None)
        with open_sink() as sink:
            assert sink.checkpoint().version == winner.version
        _assert_holds(storage, _BOTH)

    def test_as_source_gives_every_value_back(self, scratch: ScratchProject, open_sink: Callable[[], Sink]) -> None:
        rows = table_of_all(self.types, self.without)
        _commit(open_sink, rows, None)
        with open_sink() as sink:
            assert sink.has_columns_for(rows.schema) is not False
            assert not sink.has_columns_for(rows.schema.append(pa.field("more", pa.int64())))
            if sink.as_source(rows.schema) is None:
                return
        scratch.sink("t", catalog="storage", sql="SELECT 1")
        with scratch.stored("t", rows.schema) as table:
            found = table.rows().table()
        assert not any(found[UNFIT].to_pylist())
        assert multiset(found.drop_columns(UNFIT)) == multiset(rows)

    def test_stage_changes_deletes_and_then_writes_by_key(
        self, storage: Storage, open_sink: Callable[..., Sink]
    ) -> None:
        with open_sink() as sink:
            if not isinstance(sink, ChangesRows):
                return
        kept = [(1, "A", "kept"), (1, None, "kept"), (7, "x", "twin"), (7, "x", "twin")]
        old = [(1, "a", "old"), (None, None, "old"), (2, "a", "one"), (2, "a", "two"), (3, None, "x"), (4, "", "same")]
        new = [(1, "a", "new"), (None, None, None), (2, "a", "two"), (2, "a", "two"), (4, "", "same")]
        new += [(5, "a", "one"), (5, "a", "two")]
        version = _commit(open_sink, _keyed([*kept, *old]), None).version
        version = _change(open_sink, new, [(2, "a"), (3, None), (9, "absent")], version)
        version = _change(open_sink, [], [], version)
        _assert_holds(storage, _keyed([*kept, *new]))
        version = _change(open_sink, [], [row[:2] for row in new], version)
        with pytest.raises(RunError, match=Code.CONFLICT):
            _change(open_sink, new, [(7, "x")], "another")
        _assert_holds(storage, _keyed(kept))
        with open_sink() as sink:
            assert sink.checkpoint().version == version


def _keyed(rows: Sequence[Sequence[object]], schema: pa.Schema = _KEYED) -> pa.Table:
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def _change(
    open_sink: Callable[..., Sink], rows: Sequence[Sequence[object]], deleted: Sequence[Sequence[object]], expected: str
) -> str:
    """Commit changes by key. Returns the new version."""
    checkpoint, keys = _checkpoint(expected, 1), _KEYED.remove(2)
    with open_sink(mode=Mode.MERGE, keys=tuple(keys.names)) as sink:
        assert isinstance(sink, ChangesRows)
        sink.recover()
        sink.commit([sink.stage_changes(_keyed(rows).to_reader(), _keyed(deleted, keys).to_reader())], checkpoint)
    return checkpoint.version


def _load(scratch: ScratchProject, rows: pa.Table, mode: str = "append", sql: str = "FROM incoming") -> int:
    """Run a project that writes `rows` to the table `t`. Returns the number that it reports."""
    (scratch.root / "out").mkdir(exist_ok=True)
    pq.write_table(rows, scratch.root / "out" / "incoming.parquet")
    scratch.source("incoming", "out", "incoming.parquet")
    scratch.sink("t", catalog="storage", sql=sql, write_strategy=mode)
    return scratch.load().run("t").sinks[0].rows_written


def _assert_holds(storage: Storage, expected: pa.Table) -> None:
    found = storage.get("t")
    assert sorted(found.column_names) == sorted(expected.column_names)
    assert multiset(cast_like(found, expected)) == multiset(expected)


def _checkpoint(expected: str | None, entries: int) -> NewCheckpoint:
    version = uuid4().hex
    columns = [["orders"] * entries, [1] * entries, [f"{n:032x}" for n in range(entries)], ['["é"]'] * entries]
    ledger = pa.table([*columns, [""] * entries], schema=LEDGER_SCHEMA)
    return NewCheckpoint(expected, version, f'{{"note": "O\'Brien \\\\ %s é", "of": "{version}"}}', ledger.to_reader)


def _commit(
    open_sink: Callable[[], Sink], rows: pa.Table | None, expected: str | None, entries: int = 1
) -> NewCheckpoint:
    checkpoint = _checkpoint(expected, entries)
    with open_sink() as sink:
        sink.recover()
        sink.commit([] if rows is None else [sink.stage(rows.to_reader())], checkpoint)
    return checkpoint
