"""The strategy of a mirror: it finds the stale keys, reads their rows, and has the table hold just those for them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from functools import partial

from headrace.contract import KeepsLog, Meter, Subscription, Window
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.filters import FALSE, TRUE, Filter, any_of
from headrace.plan.requirements import ScanRequirements
from headrace.plan.scans import IncrementalScan
from headrace.run.compiling import CompiledProject
from headrace.run.delivery import Delivery, OpenSink
from headrace.run.execution import Execution
from headrace.run.logged import Logged
from headrace.run.logs import log_source
from headrace.run.mirrors.load import MirrorLoad
from headrace.run.mirrors.method import Comparing, Method, choose_method, instead_of_log
from headrace.run.mirrors.ranges import RangeComparer
from headrace.run.mirrors.table import MirrorTable, table_schema
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.residual_filter import passing_rows
from headrace.run.strategies.protocol import NextState, Strategy
from headrace.run.stream import Rows
from headrace.run.workspace import Workspace


class MirrorStrategy(Strategy):
    """Loads mirrors. Those that compare one source take their checksums and rows from one snapshot."""

    keeps_state = True

    def __init__(self, work: Workspace, project: CompiledProject) -> None:
        super().__init__(work, project)
        self._loads: dict[str, MirrorLoad] = {}
        self._read_whole: Collection[str] = ()
        self._readers: dict[str, Callable[[Filter], Rows]] = {}
        """By source, what gives its rows that pass a filter on its keys."""

    def resume(self, sink: OpenSink) -> ScanRequirements:
        plan, method = self.project.sinks[sink.name].mirror, choose_method(self.work, self.project, sink.name)
        assert plan is not None
        self.work.mirrors[sink.name] = method.explained
        if sink.options.dry_run:
            self._explain_log(sink.name, method)
            return ScanRequirements()
        assert sink.store is not None
        table, stored, is_empty = MirrorTable(self.work, sink, plan), sink.store.mirror, not sink.store.stored.has_rows
        is_trusted = False
        if stored and method.digest and not sink.options.repair and not (is_empty and stored.rows):
            is_same = stored.digest == method.digest
            is_trusted = is_same and table.has_columns(table_schema(self.project, sink.name))
            # The last run may have had wider types than the source declares.
            self.doubts_types |= bool(method.comparing and stored.ranges and not is_same)
        is_first_load = is_empty or bool(is_trusted and stored and stored.rows_expected is not None)
        in_steps = is_first_load and not self.work.session.targets.checks_on([sink.name])
        self._loads[sink.name] = load = MirrorLoad(plan, method, table, stored, is_trusted, is_empty, in_steps)
        self._take_changes(sink, load)
        return ScanRequirements()

    def _explain_log(self, sink: str, method: Method) -> None:
        """Ask the database whether its log would serve a mirror."""
        if method.comparing and method.explained.changes == "log":
            storage, name = self.work.session.storage, method.comparing.source
            connector = storage.connectors[storage.catalogs[name]]
            assert isinstance(connector, KeepsLog)
            log = connector.change_log(storage.sources[name], None)
            if obstacle := log.obstacles([Subscription(storage.sources[name], method.comparing.key)])[0]:
                self.work.mirrors[sink] = instead_of_log(method.explained, obstacle)

    def _take_changes(self, sink: OpenSink, load: MirrorLoad) -> None:
        """Give a load its next position in the log, and its stale keys if the log can be trusted with them."""
        work, explained, comparing = self.work, load.method.explained, load.method.comparing
        if isinstance(logged := work.session.logged.get(sink.name), RunError):
            raise logged
        if logged is None:
            stored = load.table.position
            if log_source(work.session, sink.name):
                load.position = stored  # A repair leaves it where it is.
            elif stored and stored.name:
                message = f"A mirror no longer reads the slot {stored.name}, which keeps the server's log."
                hint = f"Unless other mirrors read it, drop it: SELECT pg_drop_replication_slot('{stored.name}');"
                if stored.name.startswith("headrace_"):
                    hint += f" DROP PUBLICATION IF EXISTS {stored.name};"
                work.diagnostics.append(warning(Code.LOG_HELD, message, hint).outlined())
            return
        load.position = logged.changes.position
        if comparing and explained.changes == "log":
            load.keys = logged.keys_for(load.stored, comparing.key) if load.stored and load.is_trusted else None
            if load.keys is None:
                reason = logged.changes.reason or "its pipeline or its table is not as at the stored position"
                work.mirrors[sink.name] = instead_of_log(explained, reason)
            if logged.changes.is_gap:
                message = (
                    f"The log has a gap for '{explained.sink}', as {logged.changes.reason}. It is compared instead."
                )
                work.diagnostics.append(warning(Code.LOG_GAP, message, None).outlined())

    def sources_of(self, sink: str) -> Collection[str]:
        if sink in self._loads and self.is_current(sink):
            return self.work.inputs(sink)
        return [source for source, sinks in self._comparing().items() if sink in sinks]

    def scans(self, read_whole: Collection[str]) -> Mapping[str, IncrementalScan]:
        self._read_whole = read_whole
        return {source: _scan(sinks.values(), TRUE) for source, sinks in self._comparing().items()}

    def is_current(self, sink: str) -> bool:
        return self._loads[sink].is_current

    def extract(self, execution: Execution, source: str) -> Mapping[str | None, Rows]:
        sinks, scan, work = self._comparing()[source], execution.scan(source), self.work
        is_spilled = source in self._read_whole or source in execution.plan.over_limit
        with ExitStack() as stack:
            snapshot = stack.enter_context(scan.snapshot())
            for name, comparing in sinks.items():
                load, request, key = self._loads[name], comparing.request, comparing.key
                load.in_steps &= name not in execution.plan.over_limit
                if isinstance(logged := work.session.logged.get(name), Logged):
                    scan.add(Meter(bytes_read=logged.changes.bytes_read))
                if load.keys is None:
                    comparer = RangeComparer(scan.source, snapshot, request, key, load.plan.settings.chunk_rows)
                    load.compare(comparer, scan, stack if len(sinks) == 1 and not is_spilled else None)
            behind = {name: self._loads[name] for name in sinks if not self.is_current(name)}

            def read(keys: Filter) -> Rows:
                return passing_rows(execution, source, snapshot, _scan(sinks.values(), keys))

            found: dict[str | None, Rows] = {}
            if len(behind) > 1 or source in self._read_whole or (behind and is_spilled):
                stale = (load.stale(sinks[name].key.names, of_all_steps=True) for name, load in behind.items())
                spilled = read(TRUE if source in self._read_whole else any_of(stale)).spilled()
                numbered = NumberedRows(spilled, work.scratch, work.session.now)
                self._readers[source], found[None] = lambda keys: numbered.rows(RowFilter(keys)), numbered.rows()
            elif behind:
                self._readers[source] = read
                execution.enter_context(stack.pop_all())
            else:
                execution.scan(source, execution.plan.planners[source].plan())
        return found | {name: self._rows(load) for name, load in behind.items()}

    def deliver(self, sink: OpenSink, rows: Rows, execution: Execution) -> Delivery | None:
        load = self._loads[sink.name]
        stale = load.stale(load.method.comparing.names if load.method.comparing else ())
        return load.table.deliver(
            self.audited(sink, rows), stale, partial(_hides_rows, execution, self.work.inputs(sink.name))
        )

    def next_state(self, sink: OpenSink, rows_staged: int) -> NextState:
        load = self._loads[sink.name]
        counts, state = None if load.is_current else load.table.count(rows_staged), load.next_state()
        has_news = sink.write.incremental and state != load.stored
        if load.is_current and isinstance(logged := self.work.session.logged.get(sink.name), Logged) and load.stored:
            has_news = logged.is_news(load.stored, follows=sink.options.follows)
        return NextState(has_news=has_news, mirror=state, counts=counts, is_partial=len(load.steps) > 1)

    def next_part(self, sink: OpenSink) -> Mapping[str, Rows]:
        load = self._loads[sink.name]
        assert load.method.comparing is not None
        del load.steps[0]
        load.stored = None
        return {load.method.comparing.source: self._rows(load)}

    def acknowledge(self, sink: OpenSink, state: NextState) -> Iterable[Diagnostic]:
        if state.mirror and state.has_news and isinstance(logged := self.work.session.logged.get(sink.name), Logged):
            logged.stored = state.mirror.log
        return ()

    def _comparing(self) -> dict[str, dict[str, Comparing]]:
        """Return what is read by stale keys, by source and sink. A mirror for which the log has none is left out."""
        found: dict[str, dict[str, Comparing]] = {}
        for name, load in self._loads.items():
            if (comparing := load.method.comparing) and not (load.keys is not None and load.is_current):
                found.setdefault(comparing.source, {})[name] = comparing
        return found

    def _rows(self, load: MirrorLoad) -> Rows:
        assert load.method.comparing is not None
        return self._readers[load.method.comparing.source](load.stale(load.method.comparing.key.names))


def _hides_rows(execution: Execution, inputs: Collection[str]) -> bool:
    scans = (scan for scan in execution.scans() if scan.name in inputs)
    return any(found.code == Code.HIDDEN_ROWS for scan in scans for found in scan.all_warnings())


def _scan(wanted: Collection[Comparing], keys: Filter) -> IncrementalScan:
    columns = frozenset(name for comparing in wanted for name in comparing.key.names)
    return IncrementalScan(None if keys == TRUE else Window(keys), columns, always=FALSE)
