"""What a job asks of a strategy."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import field

from headrace.classes import dataclass
from headrace.contract import Outcome
from headrace.contract.folders import FileNeed
from headrace.errors import Diagnostic
from headrace.plan.requirements import ScanRequirements
from headrace.plan.scans import IncrementalScan
from headrace.run.audit_columns import stamped
from headrace.run.checkpoints import StateChange
from headrace.run.compiling import CompiledProject
from headrace.run.delivery import Delivery, OpenSink
from headrace.run.execution import Execution
from headrace.run.stream import Rows
from headrace.run.workspace import Workspace
from headrace.run.write_modes import one_row_a_key
from headrace.state.checkpoint import MirrorState
from headrace.tables import REPLACING


@dataclass(frozen=True)
class NextState:
    """What is committed together with a sink's rows."""

    changes: tuple[StateChange, ...] = ()
    has_news: bool = False
    """Whether the changes are worth a commit when there is no row."""
    watermark: Mapping[str, object] = field(default_factory=dict)
    """For the report."""
    mirror: MirrorState | None = None
    """Takes the place of all that is stored."""
    counts: Outcome | None = None
    """For the report, in place of the sink's own."""
    is_partial: bool = False
    """Whether the rows are to be committed at once, as `next_part` has more."""


class Strategy:
    """A way to find the rows that a sink lacks. One instance serves all such sinks of a job.

    The methods are in the order in which the job's steps call them. The defaults read everything and keep no state.
    """

    keeps_state = False
    """Whether its sinks store a checkpoint. They then have a `store`."""

    doubts_types = False
    """Set by `resume` if it pays to ask the sources for wider types before anything is read."""

    def __init__(self, work: Workspace, project: CompiledProject) -> None:
        self.work = work
        self.project = project

    def resume(self, sink: OpenSink) -> ScanRequirements:
        """Plan: take up the sink's stored state. Returns conditions on its rows, which are pushed down as filters."""
        return ScanRequirements()

    def goes_on(self, sink: str, source: str) -> bool:
        """Whether a sink adds to what it has of a source, so that a folder with no file is a run with no rows."""
        return False

    def files_needed(self, sink: str, source: str) -> FileNeed:
        """Return the files that a sink needs of a source that is made of files."""
        return FileNeed()

    def sources_of(self, sink: str) -> Collection[str]:
        """Plan: return the sources of which the sink needs only the rows that this strategy gives it."""
        return ()

    def scans(self, read_whole: Collection[str]) -> Mapping[str, IncrementalScan]:
        """Plan: return the sources that this strategy reads. Other targets need every row of those in `read_whole`."""
        return {}

    def is_current(self, sink: str) -> bool:
        """Extract and stage: whether the sink is known to hold what it should, so that nothing is computed for it."""
        return False

    def extract(self, execution: Execution, source: str) -> Mapping[str | None, Rows]:
        """Extract: read one of those sources. Returns its rows by sink, and under None those for any other target."""
        raise NotImplementedError

    def select(self, sink: OpenSink, rows: Rows) -> Rows:
        """Stage: return those of the pipeline's rows that the sink is to get."""
        return rows

    def deliver(self, sink: OpenSink, rows: Rows, execution: Execution) -> Delivery | None:
        """Stage: return what to write for the pipeline's rows. A load that goes on from a mark skips an empty write."""
        only_adds = sink.store and sink.store.goes_on and sink.write.mode not in REPLACING
        rows = one_row_a_key(self.work, self.project.sinks[sink.name], self.select(sink, rows))
        return Delivery(sink.sink, self.audited(sink, rows), even_if_empty=not only_adds)

    def audited(self, sink: OpenSink, rows: Rows) -> Rows:
        """Return the rows with audit columns, if the sink has them. Each `deliver` must add those."""
        return stamped(rows, self.work.session) if self.project.sinks[sink.name].joint.audit_columns else rows

    def next_state(self, sink: OpenSink, rows_staged: int) -> NextState:
        """Stage: return the state that holds once the staged rows are committed."""
        return NextState()

    def next_part(self, sink: OpenSink) -> Mapping[str, Rows]:
        """Stage: after a partial state has been committed, return the next rows of each source."""
        raise NotImplementedError

    def acknowledge(self, sink: OpenSink, state: NextState) -> Iterable[Diagnostic]:
        """Acknowledge: act on one sink's commit, and return warnings. Other sinks of its source may have failed."""
        return ()
