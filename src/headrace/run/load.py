"""The `run` command: stage every sink of a group, close its sources, then commit each sink."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from headrace.contract import Sink
from headrace.errors import Code, Diagnostic, HeadraceError, ProjectError, located, warning
from headrace.plan.compile import Compiled
from headrace.plan.demand import Demand
from headrace.run.execution import Execution
from headrace.run.planning import independent_groups, make_plan
from headrace.run.results import RunReport, ScanReport, SinkReport
from headrace.run.session import Session
from headrace.spec.model import SinkJoint


def run(session: Session, names: Sequence[str], pushdown: bool) -> RunReport:
    """Raises ProjectError before anything is written. What fails later is in the report."""
    sinks = session.sinks(names)
    compiled = session.compile(sinks if names else session.pipeline.joints, sample=False)
    session.diagnostics.raise_errors()
    if not sinks:
        hint = "Add a sink under sinks/, or look at a joint's rows with 'headrace preview NAME'."
        if names:
            raise ProjectError(Code.USAGE, f"No sink reads {', '.join(names)}, so there is nothing to write.", hint)
        session.diagnostics.append(warning(Code.USAGE, "The project has no sink, so nothing was written.", hint))
    loader = _Loader(session, compiled, pushdown)
    ready = []
    for name in sinks:
        obstacles = session.obstacles_to([name])
        loader.problems += obstacles
        ready += [] if obstacles else [name]
    for group in independent_groups(session, ready):
        with loader.attempt(group[0]):
            loader.load(group)
    diagnostics = tuple(dict.fromkeys([*session.warnings(), *loader.problems]))
    return RunReport(diagnostics=diagnostics, scans=tuple(loader.scans), sinks=tuple(loader.sinks))


class _Loader:
    def __init__(self, session: Session, compiled: Compiled, pushdown: bool) -> None:
        self.session = session
        self.compiled = compiled
        self.pushdown = pushdown
        self.problems: list[Diagnostic] = []
        self.scans: list[ScanReport] = []
        self.sinks: list[SinkReport] = []

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A failure ends the work on one sink. It fails the run, and the other sinks still finish."""
        try:
            with located(self.session.pipeline.joints[name].place):
                yield
        except HeadraceError as error:
            self.session.control.check()
            self.problems += error.diagnostics

    def load(self, names: list[str]) -> None:
        plan = make_plan(self.session, self.compiled, dict.fromkeys(names, Demand()), self.pushdown)
        with Execution(self.session, plan) as execution, ExitStack() as stack:
            staged: dict[str, tuple[Sink, object]] = {}
            for name in names:
                joint = self.session.pipeline.joints[name]
                assert isinstance(joint, SinkJoint)
                with self.attempt(name):
                    sink = stack.enter_context(self.session.storage.sink(joint))
                    sink.recover()
                    staged[name] = sink, sink.stage(execution.stream(name))
            self.scans += execution.scans()
            self.problems += execution.warnings()
            for name, (sink, token) in staged.items():
                self.session.control.check()
                with self.attempt(name), sink:
                    self.sinks.append(SinkReport(name, sink.commit([token], None)))
