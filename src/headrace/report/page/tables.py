"""The tables of a page: the sinks of a run or a plan, the reads of a past run, and the list of past runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from headrace.errors import Diagnostic
from headrace.report.causes import grouped
from headrace.report.page.markup import Content, Markup, tag
from headrace.report.page.nodes import Node
from headrace.report.words import RUN_COLUMNS, amount, run_cells, shortened, verdict
from headrace.run.results import FailedSink, PastRun, RunReport, SinkReport
from headrace.spec.model import SinkJoint

_SINK_COLUMNS = {"Sink": False, "Result": False} | dict.fromkeys(
    ("Inserted", "Updated", "Deleted", "Rows read", "Seconds"), True
)
"""The titles, and whether each column holds figures."""


def sinks_table(report: RunReport, nodes: Iterable[Node]) -> Markup | None:
    """A row for each sink of a run: those that failed, those that changed, and then the others."""
    links = {node.joint.label: node.id for node in nodes if isinstance(node.joint, SinkJoint)}
    causes = list(grouped(report))
    repeats = {found: cause.diagnostics[0] for cause in causes for found in cause.diagnostics}
    sizes = {cause.diagnostics[0]: len(cause.sinks) for cause in causes}
    committed = {sink.sink: sink for sink in report.sinks}
    told: dict[Diagnostic, str] = {}
    rows = []
    # A rare error comes before one that fills the page.
    for failed in sorted(report.failed_sinks, key=lambda sink: min(sizes.get(repeats[d], 1) for d in sink.diagnostics)):
        errors = []
        for found in failed.diagnostics:
            is_first = told.setdefault(repeats[found], failed.sink) == failed.sink
            errors.append(_error(found, sizes[repeats[found]]) if is_first else _repeated(found, told[repeats[found]]))
        # The earlier chunks of a replay have committed.
        figures = _figures(committed.pop(failed.sink, None), failed)
        rows.append(_row(_SINK_COLUMNS, [_name(failed.sink, links), (_state("failed"), errors), *figures], "failed"))
    for sink in sorted(committed.values(), key=lambda sink: sink.is_unchanged):
        state = "unchanged" if sink.is_unchanged else "written"
        rows.append(_row(_SINK_COLUMNS, [_name(sink.sink, links), _state(state), *_figures(sink, sink)], state))
    return _table("sinks", _SINK_COLUMNS, rows) if rows else None


def plan_table(nodes: Iterable[Node]) -> Markup:
    """A row for each sink of a plan."""
    columns = dict.fromkeys(("Sink", "Table", "Mode", "Key", "Changes"), False)
    rows = []
    for node in nodes:
        if isinstance(joint := node.joint, SinkJoint):
            key = ", ".join(node.mirror.key if node.mirror else joint.write.keys)
            changes = _state(node.mirror.changes) if node.mirror else None
            rows.append(
                _row(columns, [_name(joint.label, {joint.label: node.id}), node.table, joint.mode, key, changes])
            )
    return _table("plans", columns, rows)


def reads_table(report: RunReport) -> Markup:
    columns = {"Source": False, "Read": False}
    return _table("reads", columns, (_row(columns, [scan.source, amount(scan)]) for scan in report.scans))


def runs_table(reports: Sequence[PastRun]) -> Markup:
    def cells(report: PastRun) -> Iterator[Content]:
        return (_state(cell) if cell == verdict(report) else cell for cell in run_cells(report))

    return _table("runs", RUN_COLUMNS, (_row(RUN_COLUMNS, cells(report), verdict(report)) for report in reports))


def _table(kind: str, columns: Mapping[str, bool], rows: Iterable[Markup]) -> Markup:
    titles = (tag("th.number" if is_figure else "th", title, scope="col") for title, is_figure in columns.items())
    return tag(f"table.{kind}", tag("thead", tag("tr", titles)), tag("tbody", rows))


def _row(columns: Mapping[str, bool], cells: Iterable[Content], state: str = "plan") -> Markup:
    """Each cell has its column's title too, which a narrow screen shows in place of the table's head."""
    named = zip(columns.items(), cells, strict=True)
    return tag(f"tr.{state}", (tag("td.number" if n else "td", cell, data_title=title) for (title, n), cell in named))


def _name(label: str, links: Mapping[str, str]) -> Content:
    return tag("a", label, href=f"#{links[label]}") if label in links else label


def _state(state: str) -> Markup:
    return tag(f"span.verdict.{state}", state)


def _figures(committed: SinkReport | None, last: SinkReport | FailedSink) -> list[str]:
    changes = (committed.rows_inserted, committed.rows_updated, committed.rows_deleted) if committed else (None,) * 3
    return [*("" if number is None else f"{number:,}" for number in (*changes, last.rows_read)), f"{last.seconds:.2f}"]


def _error(found: Diagnostic, sinks: int) -> Markup:
    return tag(
        "div.error",
        tag("p", tag("b", found.code), " ", found.message),
        found.hint and tag("p.reason", found.hint),
        tag("p.where", str(found.place), f" · {sinks:,} sinks failed in this way" if sinks > 1 else None),
    )


def _repeated(found: Diagnostic, first: str) -> Markup:
    """An error that an earlier row has told. Its own words are folded away."""
    summary = tag("summary", tag("b", found.code), f" as for {first}")
    return tag("details.error", summary, tag("p", shortened(found.message, 1000)))
