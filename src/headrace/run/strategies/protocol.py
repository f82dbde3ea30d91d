"""What a job asks of a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from headrace.contract import Sink, Write
from headrace.errors import Diagnostic
from headrace.plan.requirements import ScanRequirements
from headrace.plan.scans import IncrementalScan
from headrace.plan.sinks import SinkPlan
from headrace.run.checkpoints import CheckpointStore, StateChange
from headrace.run.compiling import CompiledProject
from headrace.run.execution import Execution
from headrace.run.options import RunOptions
from headrace.run.stream import Rows
from headrace.run.workspace import Workspace


@dataclass(frozen=True)
class OpenSink:
    """A sink that is ready to take rows."""

    name: str
    sink: Sink
    write: Write
    options: RunOptions
    store: CheckpointStore | None
    """None if the sink keeps no state."""


@dataclass(frozen=True)
class NextState:
    """What is committed together with a sink's rows."""

    changes: tuple[StateChange, ...] = ()
    has_news: bool = False
    """Whether the changes are worth a commit when there is no row."""
    watermark: Mapping[str, object] = field(default_factory=dict)
    """For the report."""


class Strategy(ABC):
    """A way to find the rows that a sink lacks. One instance serves all such sinks of a job.

    The methods are in the order in which the job's steps call them. The defaults read everything and keep no state.
    """

    keeps_state = False
    """Whether its sinks store a checkpoint. They then have a `store`."""

    def __init__(self, work: Workspace, project: CompiledProject) -> None:
        self.work = work
        self.project = project

    @staticmethod
    @abstractmethod
    def accepts(sink: SinkPlan, options: RunOptions) -> bool:
        """Whether this strategy loads the sink."""

    def resume(self, sink: OpenSink) -> ScanRequirements:
        """Plan: take up the sink's stored state. Returns conditions on its rows, which are pushed down as filters."""
        return ScanRequirements()

    def scans(self, targets: Collection[str]) -> Mapping[str, IncrementalScan]:
        """Plan: return the sources that this strategy reads itself, for all the job's sinks and checks in `targets`."""
        return {}

    def extract(self, execution: Execution, source: str) -> Mapping[str | None, Rows]:
        """Extract: read one of those sources. Returns its rows by sink, and under None those for any other target."""
        raise NotImplementedError

    def select(self, sink: OpenSink, rows: Rows) -> Rows:
        """Stage: return those of the pipeline's rows that the sink is to get."""
        return rows

    def next_state(self, sink: OpenSink, rows_staged: int) -> NextState:
        """Stage: return the state that holds once the staged rows are committed."""
        return NextState()

    def acknowledge(self, sink: OpenSink, state: NextState) -> Iterable[Diagnostic]:
        """Acknowledge: act on one sink's commit, and return warnings. Other sinks of its source may have failed."""
        return ()
