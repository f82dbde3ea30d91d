"""The `run` command: stage every sink of a group, close its sources, then commit each sink."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from graphlib import TopologicalSorter

import pyarrow as pa

from headrace.errors import Code, Diagnostic, Diagnostics, HeadraceError, ProjectError, located, warning
from headrace.plan.compile import Compiled
from headrace.plan.requirements import ScanRequirements
from headrace.run.chains import waits_for
from headrace.run.checks import failures
from headrace.run.execution import Execution
from headrace.run.explaining import explained
from headrace.run.hints import unread
from headrace.run.incremental.ahead import expect_windows
from headrace.run.incremental.intake import Intake, terms_for
from headrace.run.incremental.share import Share
from headrace.run.local import LocalExecution
from headrace.run.planning import Plan, independent_groups, make_plan
from headrace.run.rebuilds import Rebuilds, check_rebuilds
from headrace.run.results import ExplainedScan, RunReport, ScanReport
from headrace.run.session import Session
from headrace.run.sinks import Orders, SinkLoad
from headrace.run.verbatim import verbatim_text
from headrace.run.widening import wider_schemas, with_schemas


def run(session: Session, names: Sequence[str], orders: Orders) -> RunReport:
    """Raises ProjectError before anything is written. What fails later is in the report."""
    sinks = session.sinks(names)
    if orders.full_refresh:
        check_rebuilds(session, sinks)
    waiting = waits_for(session, sinks)
    checks = session.checks_on([*sinks, *session.named(names)] if names else session.pipeline.joints)
    expect_windows(session, [*sinks, *checks], orders.pushdown, afresh=orders.full_refresh)
    ahead = {*waiting, *unread(session, [*sinks, *checks])}
    compiled = session.compile([*sinks, *checks] if names else session.pipeline.joints, sample=False, ahead=ahead)
    session.diagnostics.raise_errors()
    if not (sinks or checks):
        hint = "Add a sink, or make a dataflow active; or look at a joint's rows with 'headrace preview NAME'."
        if names and session.named(names):
            raise ProjectError(Code.USAGE, f"No sink reads {', '.join(names)}, so there is nothing to write.", hint)
        session.diagnostics.append(warning(Code.USAGE, "There is no active sink, so nothing was written.", hint))
    loader = Loader(session)
    writers = {name: found for name in sinks if waiting and (found := _writers(session, name, waiting))}
    unguarded = [name for name in checks if name not in session.checks_on(sinks)]
    loader.load_all(compiled, [*(name for name in sinks if name not in writers), *unguarded], orders)
    for name in (name for name in TopologicalSorter(writers).static_order() if name in writers):
        with loader.attempt(name):
            loader.load_after(name, writers[name], orders)
    return loader.report()


def _writers(session: Session, sink: str, waiting: Mapping[str, set[str]]) -> set[str]:
    return {writer for source in session.graph.ancestry([sink]) for writer in waiting.get(source, ())}


class Loader:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.problems: list[Diagnostic] = []
        self.scans: list[ScanReport] = []
        self.sinks = session.control.committed
        self.explained: dict[str, ExplainedScan] = {}
        self._committed: set[str] = set()
        self._failed: set[str] = set()
        self._rebuilds = Rebuilds(session)
        self._widened: dict[str, pa.Schema] = {}

    def report(self) -> RunReport:
        diagnostics = tuple(dict.fromkeys([*self.session.warnings(), *self.problems]))
        asked = tuple(self.explained.values())
        return RunReport(diagnostics=diagnostics, scans=tuple(self.scans), sinks=tuple(self.sinks), explained=asked)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A failure ends the work on one sink. It fails the run, and the other sinks still finish."""
        try:
            with located(self.session.pipeline.joints[name].place):
                yield
        except HeadraceError as error:
            self.session.control.check()
            self.problems += error.diagnostics
            self._failed.add(name)

    def load_after(self, name: str, writers: set[str], orders: Orders) -> None:
        """Its sources are looked at only now, as `writers` may have created or changed them."""
        session = self.session
        if failed := sorted(writers - self._committed):
            message = (
                f"'{session.pipeline.joints[name].label}' was not run: it reads what '{failed[0]}' failed to write."
            )
            raise HeadraceError(Code.READ_FAILED, message, "Mend that, and run again.")
        known = len(session.diagnostics)
        self._widened.clear()
        compiled = session.compile([name], sample=False)
        Diagnostics(session.diagnostics[known:]).raise_errors()
        self.load_all(compiled, [name], orders)

    def load_all(self, compiled: Compiled, names: Sequence[str], orders: Orders) -> None:
        """`names` are sinks, and checks that stand before none."""
        with verbatim_text(self.session, compiled, names, orders) as retyped:
            self._load_groups(retyped, names, orders)

    def _load_groups(self, compiled: Compiled, names: Sequence[str], orders: Orders) -> None:
        session, ready = self.session, []
        for name in names:
            obstacles = session.obstacles_to([name, *session.checks_on([name])])
            self.problems += obstacles
            ready += [] if obstacles else [name]
            self._failed |= {name} if obstacles else set()
        guards = session.checks_on(name for name in ready if name in session.deliveries)
        for group in independent_groups(session, list(dict.fromkeys([*ready, *guards]))):
            unguarded = [name for name in group if name not in session.deliveries and name not in guards]
            with self.attempt(group[0]):
                self._load_group(compiled, group, unguarded, orders)
            self._failed |= set(group) - self._committed

    def _load_group(self, compiled: Compiled, group: list[str], checks: list[str], orders: Orders) -> None:
        """Stage and commit. If a value needs a wider type than its source guessed, start again before any commit."""
        session = self.session
        problems, scans = len(self.problems), len(self.scans)
        failed, read_from = set(self._failed), dict(session.read_from)
        while True:
            compiled = with_schemas(session, compiled, self._widened) or compiled
            with ExitStack() as stack:
                stack.callback(session.drop_scratch)
                loads = self._opened(compiled, [name for name in group if name in session.deliveries], orders, stack)
                plan, staged = self._stage(compiled, loads, checks, orders)
                wider = {}
                if any(problem.code == Code.BAD_VALUE for problem in self.problems[problems:]):
                    with self.attempt(group[0]):
                        wider = wider_schemas(session, plan, group)
                if not wider:
                    return self._commit(staged)
            self._widened |= wider
            del self.problems[problems:], self.scans[scans:]
            self._failed, session.read_from = set(failed), dict(read_from)

    def _opened(self, compiled: Compiled, names: Sequence[str], orders: Orders, stack: ExitStack) -> list[SinkLoad]:
        loads = []
        for name in names:
            delivery, own = self.session.deliveries[name], self._rebuilds.orders_for(name, orders)
            with self.attempt(name):
                self._rebuilds.check(name, self._failed, self._committed)
                sink = stack.enter_context(self.session.storage.sink(delivery.joint, own.write_for(delivery)))
                stack.enter_context(self.session.control.stopping(sink.cancel))
                loads.append(SinkLoad(self.session, compiled, delivery, sink, own))
        return loads

    def _stage(
        self, compiled: Compiled, loads: list[SinkLoad], checks: list[str], orders: Orders
    ) -> tuple[Plan, list[SinkLoad]]:
        """Returns the plan, and the loads that are ready to commit. Every source is closed by then."""
        shares: dict[str, list[Share]] = {}
        for load in loads:
            for name, share in load.by_source.items():
                shares.setdefault(name, []).append(share)
        reads = ((load, compiled.graph.ancestry([load.name, *load.checks])) for load in loads if shares)
        whole = {name for load, names in reads for name in names if name not in load.by_source}
        whole.update(compiled.graph.ancestry(checks))
        terms = {name: terms_for([share.cursor for share in found], name in whole) for name, found in shares.items()}
        targets = {load.name: load.demand for load in loads}
        targets |= dict.fromkeys([*checks, *(name for load in loads for name in load.checks)], ScanRequirements())
        staged = []
        with execution_for(
            self.session, make_plan(self.session, compiled, targets, orders.pushdown, terms)
        ) as execution:
            with ExitStack() as stack:
                intakes = {
                    name: stack.enter_context(closing(Intake(execution, name, found, name in whole)))
                    for name, found in shares.items()
                }
                stack.callback(execution.end_reads)
                for load in loads:
                    with self.attempt(load.name):
                        load.stage(execution, intakes)
                        staged.append(load)
                for name in checks:
                    with self.attempt(name):
                        execution.supply(
                            {s: intakes[s].rows(None) for s in compiled.graph.ancestry([name]) if s in intakes}
                        )
                        self.problems += failures(execution, [name])
            self.scans += execution.scans()
            self.explained |= {name: explained(execution.plan, name, scan) for name, scan in execution.asked.items()}
            self.problems += execution.warnings()
        return execution.plan, staged

    def _commit(self, loads: list[SinkLoad]) -> None:
        for load in loads:
            self.session.control.check()
            with self.attempt(load.name), load.sink:
                self._rebuilds.check(load.name, self._failed, self._committed)
                self.sinks.append(load.commit())
                self._committed.add(load.name)
                self.problems += load.warnings()


def execution_for(session: Session, plan: Plan) -> Execution:
    if session.chosen_engine.type == "duckdb":
        return LocalExecution(session, plan)
    from headrace.spark.execution import SparkExecution

    return SparkExecution(session, plan)
