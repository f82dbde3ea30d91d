"""The rows that one job leaves out, as they come from sources and from checks."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.classes import dataclass
from headrace.contract.bad_rows import BAD_ROWS_SCHEMA
from headrace.errors import located
from headrace.plan.sinks import is_steady
from headrace.run.execution import Execution
from headrace.run.scan import Scan
from headrace.run.stream import ROWS, Batches, LocalRows, RowSpill
from headrace.spec.model import CheckJoint, Rejects, SourceJoint
from headrace.sql.quoting import quote_text


@dataclass(frozen=True)
class LeftOut:
    """The rows that one read of a source, or one run of a check, has kept from one target."""

    joint: SourceJoint | CheckJoint
    target: str
    rows: RowSpill
    """With the columns of BAD_ROWS_SCHEMA."""
    rows_kept: int
    unsteady: tuple[str, ...] = ()
    """The columns of a quarantined row that another run would compute otherwise, such as `now()`."""

    @property
    def rejects(self) -> Rejects:
        assert self.joint.rejects is not None
        return self.joint.rejects

    @property
    def origin(self) -> str:
        """The joint that the rows are missing from: the source itself, or the subject of the check."""
        return self.joint.subject if isinstance(self.joint, CheckJoint) else self.joint.name


def unreadable(scan: Scan, targets: Sequence[str]) -> Iterator[LeftOut]:
    """Yield what a source's finished reads have kept from the `targets` that they serve."""
    for read in scan.bad_rows:
        assert isinstance(scan.joint, SourceJoint)
        rows = RowSpill.of(LocalRows(BAD_ROWS_SCHEMA, read.batches).through(_storable))
        yield from (LeftOut(scan.joint, target, rows, max(read.good, scan.report.rows_read)) for target in targets)


def quarantined(execution: Execution, check: CheckJoint, target: str) -> LeftOut:
    """Run a check on the rows that the engine now has for `target`."""
    reason = quote_text(f"fails the check {check.title}")
    described = (
        f"SELECT NULL::VARCHAR AS file, NULL::BIGINT AS line, {reason} AS reason, "
        f'to_json({ROWS})::VARCHAR AS "row", NULL::BIGINT AS modified FROM {ROWS}'
    )
    with located(check.place):
        failing = execution.rows(check.name)
        here = LocalRows(failing.schema, failing.batches).query(described, execution.session.now)
        rows = RowSpill.of(here.through(_storable, BAD_ROWS_SCHEMA))
        counts = execution.rows(check.subject, f"SELECT count(*) AS n FROM {ROWS}").table() if rows.count else None
    columns = execution.plan.compiled.joints[check.subject].query.result.columns
    unsteady = tuple(name for name, _, ref in columns if not is_steady(ref))
    return LeftOut(check, target, rows, sum(counts["n"].to_pylist()) - rows.count if counts else 0, unsteady)


def _storable(batches: Batches) -> Batches:
    """Replace NUL, which PostgreSQL's text cannot hold, by its symbol."""
    for batch in batches:
        columns = batch.cast(BAD_ROWS_SCHEMA).columns
        texts = [pc.replace_substring(own, "\0", "␀") if own.type == pa.string() else own for own in columns]
        yield pa.record_batch(texts, BAD_ROWS_SCHEMA)
