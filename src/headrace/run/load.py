"""The `run` command: stage every sink of a group, close its sources, then commit each sink."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from headrace.errors import Code, Diagnostic, Diagnostics, HeadraceError, ProjectError, located, warning
from headrace.plan.compile import Compiled
from headrace.run.chains import waits_for
from headrace.run.execution import Execution
from headrace.run.hints import unread
from headrace.run.incremental.ahead import expect_windows
from headrace.run.incremental.intake import Intake, terms_for
from headrace.run.planning import independent_groups, make_plan
from headrace.run.results import RunReport, ScanReport, SinkReport
from headrace.run.session import Session
from headrace.run.sinks import Orders, SinkLoad


def run(session: Session, names: Sequence[str], orders: Orders) -> RunReport:
    """Raises ProjectError before anything is written. What fails later is in the report."""
    sinks = session.sinks(names)
    waiting = waits_for(session, sinks)
    expect_windows(session, sinks, orders.pushdown, afresh=orders.full_refresh)
    ahead = {*waiting, *unread(session, sinks)}
    compiled = session.compile(sinks if names else session.pipeline.joints, sample=False, ahead=ahead)
    session.diagnostics.raise_errors()
    if not sinks:
        hint = "Add a sink under sinks/, or look at a joint's rows with 'headrace preview NAME'."
        if names and session.named(names):
            raise ProjectError(Code.USAGE, f"No sink reads {', '.join(names)}, so there is nothing to write.", hint)
        session.diagnostics.append(warning(Code.USAGE, "There is no active sink, so nothing was written.", hint))
    loader = Loader(session)
    while sinks:
        before = (
            {name: {w for source in session.graph.ancestry([name]) for w in waiting.get(source, ())} for name in sinks}
            if waiting
            else {}
        )
        wave = [name for name in sinks if before.get(name, set()).isdisjoint(sinks)]
        sinks = [name for name in sinks if name not in wave]
        for name in (name for name in wave if before.get(name)):
            with loader.attempt(name):
                loader.load_after(name, before[name], orders)
        loader.load_all(compiled, [name for name in wave if not before.get(name)], orders)
    return loader.report()


class Loader:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.problems: list[Diagnostic] = []
        self.scans: list[ScanReport] = []
        self.sinks: list[SinkReport] = []
        self._committed: set[str] = set()
        self._rebuilt: set[str] = set()

    def report(self) -> RunReport:
        diagnostics = tuple(dict.fromkeys([*self.session.warnings(), *self.problems]))
        return RunReport(diagnostics=diagnostics, scans=tuple(self.scans), sinks=tuple(self.sinks))

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A failure ends the work on one sink. It fails the run, and the other sinks still finish."""
        try:
            with located(self.session.pipeline.joints[name].place):
                yield
        except HeadraceError as error:
            self.session.control.check()
            self.problems += error.diagnostics

    def load_after(self, name: str, writers: set[str], orders: Orders) -> None:
        """Its sources are looked at only now, as `writers` may have created or changed them."""
        session = self.session
        if failed := sorted(writers - self._committed):
            message = (
                f"'{session.pipeline.joints[name].label}' was not run: it reads what '{failed[0]}' failed to write."
            )
            raise HeadraceError(Code.READ_FAILED, message, "Mend that, and run again.")
        known = len(session.diagnostics)
        compiled = session.compile([name], sample=False)
        Diagnostics(session.diagnostics[known:]).raise_errors()
        self.load_all(compiled, [name], orders)

    def load_all(self, compiled: Compiled, names: Sequence[str], orders: Orders) -> None:
        ready = []
        for name in names:
            obstacles = self.session.obstacles_to([name])
            self.problems += obstacles
            ready += [] if obstacles else [name]
        for group in independent_groups(self.session, ready):
            with self.attempt(group[0]), ExitStack() as stack:
                stack.callback(self.session.drop_scratch)
                self._load(compiled, self._opened(compiled, group, orders, stack), orders)

    def _opened(self, compiled: Compiled, names: Sequence[str], orders: Orders, stack: ExitStack) -> list[SinkLoad]:
        loads = []
        for name in names:
            delivery, location = self.session.deliveries[name], self.session.storage.locations[name]
            own = replace(orders, full_refresh=False, after_rebuild=True) if location in self._rebuilt else orders
            with self.attempt(name):
                sink = stack.enter_context(self.session.storage.sink(delivery.joint, own.write_for(delivery)))
                stack.enter_context(self.session.control.stopping(sink.cancel))
                loads.append(SinkLoad(self.session, compiled, delivery, sink, own))
                self._rebuilt |= {location} if orders.full_refresh else set()
        return loads

    def _load(self, compiled: Compiled, loads: list[SinkLoad], orders: Orders) -> None:
        session = self.session
        shares = {
            name: [load.by_source[name] for load in loads if name in load.by_source]
            for load in loads
            for name in load.by_source
        }
        whole = {
            name
            for load in loads
            if shares
            for name in compiled.graph.ancestry([load.name])
            if name not in load.by_source
        }
        terms = {name: terms_for([share.cursor for share in found], name in whole) for name, found in shares.items()}
        plan = make_plan(session, compiled, {load.name: load.demand for load in loads}, orders.pushdown, terms)
        staged = []
        with Execution(session, plan) as execution:
            with ExitStack() as stack:
                intakes = {
                    name: stack.enter_context(
                        closing(
                            Intake(execution.feed(name), plan.planners[name], found, name in whole, session.scratch())
                        )
                    )
                    for name, found in shares.items()
                }
                stack.callback(execution.engine.end_streams)
                for load in loads:
                    with self.attempt(load.name):
                        load.stage(execution, intakes)
                        staged.append(load)
            self.scans += execution.scans()
            self.problems += execution.warnings()
        for load in staged:
            session.control.check()
            with self.attempt(load.name), load.sink:
                self.sinks.append(load.commit())
                self._committed.add(load.name)
                self.problems += load.warnings()
