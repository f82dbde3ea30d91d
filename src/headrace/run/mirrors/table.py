"""Makes a mirror's table hold the pipeline's rows for some stale keys, with the least write that does."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contract import ChangesRows, Mode, Outcome, Sink
from headrace.engines.duckdb.types import arrow_schema
from headrace.errors import Code, RunError
from headrace.filters import TRUE, Filter
from headrace.filters.evaluate import mask_of
from headrace.plan.mirrors import DELETED_AT, MirrorPlan, check_mark_is_free
from headrace.run.audit_columns import AUDIT
from headrace.run.checkpoints import stored_document
from headrace.run.compiling import CompiledProject
from headrace.run.delivery import Delivery, OpenSink
from headrace.run.execution import with_source_metadata
from headrace.run.mirrors.audited import AuditedDifference
from headrace.run.mirrors.difference import Difference
from headrace.run.mirrors.stored_rows import UNFIT, StoredTable, open_stored
from headrace.run.stream import Batches, LocalRows, Rows, RowSpill
from headrace.run.workspace import Workspace
from headrace.run.write_modes import column_named

_MARK = pa.field(DELETED_AT, pa.timestamp("us", "UTC"))


class MirrorTable:
    """The table of one mirror during a run. It knows nothing of how stale keys are found."""

    def __init__(self, work: Workspace, sink: OpenSink, plan: MirrorPlan) -> None:
        assert sink.store is not None
        self._work = work
        self._sink = sink
        self._plan = plan
        self._joint = work.session.targets.sink_joints[sink.name]
        state = stored_document(sink.sink)[1].mirror if sink.store.afresh else sink.store.mirror
        self.position = state.log if state else None
        """The stored one, even if the table is to be rebuilt."""
        self._exists = sink.store.stored.exists
        self._is_blank = sink.store.afresh or not sink.store.stored.has_rows
        """Whether no stored row counts."""
        self.rows = 0 if self._is_blank or state is None else state.rows
        """In the table, less the marked ones, once all that was delivered is committed."""
        self.primary_key = state.primary_key if state else ()
        """The one that Headrace has given it."""
        wanted = plan.primary_key
        if plan.settings.marks and self._exists and wanted != self.primary_key:
            wanted = ()  # Marked rows may lack the new key.
        self._replacing = replace(sink.write, keys=(), primary_key=wanted, former_key=self.primary_key)
        self._tables: dict[bytes, StoredTable | None] = {}
        self._counts: Outcome | None = None

    def has_columns(self, schema: pa.Schema) -> bool:
        """Whether the table exists, can be read, and has the columns that `replace` would give its `table_schema`."""
        stored = self._stored(schema)
        return stored is not None and stored.has_columns

    def deliver(self, rows: Rows, stale: Filter, hides_rows: Callable[[], bool]) -> Delivery | None:
        """Return the write after which the rows that pass `stale` are `rows`. None if they are already.

        Unless `stale` is TRUE, it names only columns of the key, and the table `has_columns`.
        """
        settings, self._counts = self._plan.settings, None
        keys = tuple(column_named(key, rows.schema) for key in self._plan.keys)
        has_own_mark = DELETED_AT in rows.schema.names
        if settings.marks:
            check_mark_is_free(rows.schema.names)
            schema = rows.schema.append(_MARK)
            rows = rows.through(partial(_marked, schema, None), schema)
        may_stream = self._plan.is_unique or not settings.marks
        if self._is_blank and may_stream:
            stored = None if self._sink.options.full_refresh else self._stored(rows.schema)
            return self._rewrite(rows, even_if_empty=not (stored and stored.has_columns))
        stored = None if self._is_blank else self._stored(rows.schema)
        if stored is None and not self._is_blank:
            return self._rewrite_unread(rows)
        old = self._old_rows(stored, rows.schema, stale)
        if stale != TRUE:
            spill = RowSpill.of(old)
            old = spill.rows
            if may_stream and not spill.count:
                return Delivery(self._open(Mode.APPEND), rows, even_if_empty=False)
        mark = DELETED_AT if DELETED_AT in old.schema.names and not has_own_mark else None
        rows = stored.as_kept(rows) if stored else rows
        compare = AuditedDifference if self._joint.audit_columns else Difference
        with closing(compare(rows, old, keys, self._work.scratch, self._work.session.now, mark)) as difference:
            return self._least_write(difference, stored, keys, stale, hides_rows)

    def _least_write(
        self,
        difference: Difference,
        stored: StoredTable | None,
        keys: tuple[str, ...],
        stale: Filter,
        hides_rows: Callable[[], bool],
    ) -> Delivery | None:
        self.rows = difference.rows_before if stale == TRUE else self.rows
        self._check(difference, keys, hides_rows)
        self._counts = Outcome(difference.inserted, difference.updated, difference.deleted)
        if stored and not difference.has_unfit:
            if stored.has_columns and not difference.keys_to_write:
                return None
            is_able = keys and isinstance(self._sink.sink, ChangesRows)
            if is_able and (stored.has_columns or self._only_gains_columns(stored, difference.new.schema, keys)):
                return self._in_place(difference, keys)
        return self._rewrite(self._all_rows(stored, difference, stale))

    def count(self, rows_staged: int) -> Outcome:
        """Return what the last delivery changes, and add that to `rows`."""
        counts = self._counts or Outcome(
            rows_staged, 0, None if self._exists and self._sink.options.full_refresh else 0
        )
        self.rows += (counts.inserted or 0) - (counts.deleted or 0)
        self._tables.clear()
        if rows_staged:
            self._is_blank, self._exists = False, True
        return counts

    def _stored(self, rows: pa.Schema) -> StoredTable | None:
        if not self._exists:
            return None
        if (known := rows.serialize().to_pybytes()) not in self._tables:
            with self._work.session.storage.sink(self._joint, self._replacing) as sink:
                self._tables[known] = open_stored(self._work.session, self._joint, sink, rows)
        return self._tables[known]

    def _only_gains_columns(self, stored: StoredTable, rows: pa.Schema, keys: tuple[str, ...]) -> bool:
        """Whether the table has the first columns of the rows, and lacks just the last ones."""
        if self._joint.audit_columns:
            return False  # They are the last ones, and every row is to get values in them.
        first = pa.schema(list(rows)[: len(stored.schema)])
        if first.names != stored.schema.names or not set(first.names) >= {*keys, *self._sink.write.partition_by}:
            return False
        narrower = self._stored(first)
        return narrower is not None and narrower.has_columns

    def _old_rows(self, stored: StoredTable | None, rows: pa.Schema, stale: Filter) -> Rows:
        """Return the stale rows that the table has, with their marks, even if it is to keep those no longer."""
        if stored is None:
            return LocalRows(rows.append(pa.field(UNFIT, pa.bool_())), lambda: iter(()))
        if DELETED_AT in stored.schema.names and DELETED_AT not in rows.names:
            stored = self._stored(rows.append(_MARK)) or stored
        return stored.rows(stale)

    def _check(self, difference: Difference, keys: tuple[str, ...], hides_rows: Callable[[], bool]) -> None:
        settings, label, deleted = self._plan.settings, self._joint.label, difference.deleted
        if settings.marks and not self._plan.is_unique:
            for row in difference.repeated_key().table().select(keys).to_pylist():
                shown = ", ".join(f"{key} = {'NULL' if value is None else value}" for key, value in row.items())
                message = f"Several rows for '{label}' have the key {shown}, and on_delete: mark needs a unique one."
                raise RunError(Code.DUPLICATE_KEY, message, "Add columns to 'key_columns', or deduplicate the rows.")
        if deleted and self.rows + difference.inserted <= deleted and hides_rows():
            message = f"The source of '{label}' gave no row, and hides rows from this role. The mirror is as it was."
            hint = "Read as a role that sees them. If no row is meant to be left, run with --full-refresh."
            raise RunError(Code.HIDDEN_ROWS, message, hint).outlined()
        if (limit := settings.max_deleted) and not limit.allows(deleted, self.rows):
            message = (
                f"This run would delete {deleted:,} of the {self.rows:,} rows of '{label}', "
                f"and max_deleted is {limit.text}. Nothing was changed."
            )
            hint = "Check the source and its filter. If the rows are meant to go, raise max_deleted for one run."
            raise RunError(Code.TOO_MANY_DELETES, message, hint).outlined()

    def _in_place(self, difference: Difference, keys: tuple[str, ...]) -> Delivery:
        marks, rows = self._plan.settings.marks, difference.changed()
        displaced = difference.displaced(with_gone=not marks)
        schema = pa.schema(map(rows.schema.field, keys))
        deleted = LocalRows(schema, lambda: (batch.select(keys) for batch in displaced.batches()))
        if marks:
            gone = self._kept(difference.gone(), rows.schema, self._work.session.now)
            rows = _joined([rows, gone, self._kept(difference.still_marked(only_displaced=True), rows.schema)])
        return Delivery(self._open(Mode.MERGE, keys), rows, deleted)

    def _all_rows(self, stored: StoredTable | None, difference: Difference, stale: Filter) -> Rows:
        """Return all that the table is to hold: the new rows, the marked ones, and those that are not stale."""
        parts = [new := difference.all_new()]
        if self._plan.settings.marks:
            parts.append(self._kept(difference.gone(), new.schema, self._work.session.now))
            parts.append(self._kept(difference.still_marked(), new.schema))
        if stored and stale != TRUE:
            # On disk first, as a sink may need its connection or its file for the write.
            parts.append(RowSpill.of(self._kept(stored.rows().through(partial(_failing, stale)), new.schema)).rows)
        return _joined(parts)

    def _kept(self, old: Rows, schema: pa.Schema, deleted_at: datetime | None = None) -> Rows:
        """Return stored rows to be written again, marked if a time is given. Taking one that is unfit is an error."""

        def batches() -> Batches:
            for batch in old.batches():
                if batch[UNFIT].true_count:
                    message = (
                        f"'{self._joint.label}' has a row that it must keep, but that its columns cannot hold now."
                    )
                    hint = (
                        "If a column's type has changed, declare or cast it as it was. "
                        "'headrace diff --repair' mends a row that was edited. --full-refresh drops the marked rows."
                    )
                    raise RunError(Code.LOSSY_WRITE, message, hint)
                yield batch.select(schema.names)

        kept = LocalRows(schema, batches)
        return kept.through(partial(_marked, schema, deleted_at)) if deleted_at else kept

    def _rewrite(self, rows: Rows, *, even_if_empty: bool = True) -> Delivery:
        if self.primary_key or not self._exists:
            self.primary_key = self._replacing.primary_key
        return Delivery(self._work.open_sink(self._sink.name, self._replacing), rows, even_if_empty=even_if_empty)

    def _rewrite_unread(self, rows: Rows) -> Delivery:
        """Rewrite a table that its connector cannot read."""
        if self._plan.settings.marks or self._plan.settings.max_deleted:
            message = f"The table of '{self._joint.label}' cannot be read, which on_delete: mark and max_deleted need."
            raise RunError(Code.UNSUPPORTED, message, "Remove them, or use a catalog that can be a source too.")
        self.rows = 0
        return self._rewrite(rows)

    def _open(self, mode: Mode, keys: tuple[str, ...] = ()) -> Sink:
        return self._work.open_sink(self._sink.name, replace(self._sink.write, mode=mode, keys=keys, afresh=False))


def table_schema(project: CompiledProject, name: str) -> pa.Schema:
    """Return the columns that are written to a mirror, as far as they are known before a read."""
    plan = project.sinks[name].mirror
    rows = with_source_metadata(project, name, arrow_schema(project.joints[name].columns or ()))
    if project.sinks[name].joint.audit_columns:
        rows = pa.schema([*rows, *AUDIT])
    return rows.append(_MARK) if plan and plan.settings.marks else rows


def _marked(schema: pa.Schema, deleted_at: datetime | None, batches: Batches) -> Batches:
    """Give the rows this value in the last column of `schema`, which they may lack."""
    for batch in batches:
        marks = pa.repeat(pa.scalar(deleted_at, _MARK.type), batch.num_rows)
        yield pa.RecordBatch.from_arrays([*batch.columns[: len(schema) - 1], marks], schema=schema)


def _failing(test: Filter, batches: Batches) -> Batches:
    passes = mask_of(test)
    return (batch.filter(pc.invert(passes(batch).fill_null(False))) for batch in batches)


def _joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return LocalRows(parts[0].schema, lambda: chain.from_iterable(part.batches() for part in parts))
