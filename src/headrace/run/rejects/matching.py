"""Tells which of the rows that a job leaves out are in the rejects table already.

The table commits before the sinks do. So it may have a row from a run that the sink has *passed*, by committing since;
or from one that is *pending*, as the sink has failed or the run was killed. A pending row always comes again. A passed
one does too, unless the load is one that never gives a sink a row twice. Equal rows of one file are counted.
"""

import json

import pyarrow as pa

from headrace.classes import dataclass
from headrace.filters import Compare
from headrace.run.control import TIME_DIGITS
from headrace.run.left_out import LeftOut
from headrace.run.mirrors.stored_rows import StoredTable
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.stream import ROW, ROWS, Rows
from headrace.run.workspace import Workspace
from headrace.sql.quoting import quote_text

_WIDENING = r'(?:\.0+|(\.\d*[1-9])0+| 00:00:00)\b|"'
"""What a value's JSON gains when its column widens: zeros after the point, a date's midnight, and quotes."""


@dataclass(frozen=True)
class Progress:
    """How far a sink has come through the rejects of one joint."""

    passed: str = ""
    """The time in the id of the last run that it has passed."""
    is_new: str = "false"
    """SQL for the rows that it has certainly not met in such a run, however many equal ones it has."""


class Recorded:
    """A hash of each row that a rejects table has of one joint."""

    def __init__(self, work: Workspace, table: StoredTable | None, of: LeftOut) -> None:
        self._work = work
        self._hash = _hash_sql(of)
        hashes = "SELECT NULL::VARCHAR AS hash, '' AS time WHERE false"
        if table:
            stored = table.rows(Compare("source", "=", pa.scalar(of.joint.label)))
            outputs = f"{self._hash} AS hash, coalesce(right(run_id, {TIME_DIGITS}), '') AS time"
            rows = stored.query(f"SELECT {outputs} FROM {ROWS}", work.session.now)
            hashes = f"FROM {work.scratch.stream_in(rows.schema, rows.batches())}"
        self._table = work.scratch.store(hashes)

    def latest(self) -> str:
        """Return the time of the last run that has a row here."""
        return str(self._work.scratch.execute(f"SELECT coalesce(max(time), '') FROM {self._table}")[0][0])

    def unpassed(self, left_out: LeftOut, progress: Progress) -> Rows:
        """Return the rows that the sink has not gone past before."""
        return self._beyond(left_out, progress, "0")

    def take_missing(self, left_out: LeftOut, progress: Progress) -> Rows:
        """Return the rows that the table lacks. From now on they count as pending."""
        missing, engine = self._beyond(left_out, progress, "coalesce(pending, 0)"), self._work.scratch
        hashes = missing.query(f"SELECT {self._hash}, 'pending' FROM {ROWS}", self._work.session.now)
        engine.execute(f"INSERT INTO {self._table} FROM {engine.stream_in(hashes.schema, hashes.batches())}")
        return missing

    def _beyond(self, left_out: LeftOut, progress: Progress, also: str) -> Rows:
        """Return the copies of each row beyond those that the sink has passed, and `also` as many more."""
        numbered = NumberedRows(left_out.rows.numbered, self._work.scratch, self._work.session.now)
        own = numbered.select(f"{self._hash} AS hash, ({progress.is_new}) IS TRUE AS is_new")
        copies = f"SELECT *, row_number() OVER (PARTITION BY hash ORDER BY {ROW}) AS copy FROM {own}"
        passed = quote_text(progress.passed)
        known = (
            f"SELECT hash, count(*) FILTER (time <= {passed}) AS passed, count(*) FILTER (time > {passed}) AS pending "
            f"FROM {self._table} GROUP BY hash"
        )
        beyond = f"copy > CASE WHEN is_new THEN 0 ELSE coalesce(passed, 0) END + {also}"
        return numbered.rows(
            RowFilter(only=numbered.numbers(f"FROM ({copies}) LEFT JOIN ({known}) USING (hash) WHERE {beyond}"))
        )


def _hash_sql(left_out: LeftOut) -> str:
    """Return SQL for what makes a row the same in another run. Its line may have moved, and its reason changed."""
    unsteady = quote_text(json.dumps(dict.fromkeys(left_out.unsteady)))
    # A merge into an empty object drops the NULLs, so a new column does not make an old row another.
    steady = f"""json_merge_patch('{{}}', "row", {unsteady})::VARCHAR"""
    plain = f"regexp_replace({steady}, {quote_text(_WIDENING)}, '\\1', 'g')"
    text = f"""CASE WHEN file IS NULL AND json_valid("row") THEN {plain} ELSE "row" END"""
    return f"md5(to_json([file, {text}])::VARCHAR)"
