"""Runs as text for a terminal: a small one in full, a large one in a line for each sink that changed, and past ones."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from headrace.report.causes import causes, is_large
from headrace.report.lines import cause_text, line
from headrace.report.words import RUN_COLUMNS, amount, changed_rows, count, moment, run_cells, tally, verdict
from headrace.run.results import PastRun, RunReport, Runs, SinkReport

_COLOURS = {"done": "green", "failed": "red", "interrupted": "yellow"}


def run_lines(report: RunReport) -> Iterator[Text]:
    if is_large(report):
        yield from (_one_line(sink) for sink in report.sinks if not sink.is_unchanged)
        return
    yield from (line("read ", scan.source, amount(scan)) for scan in report.scans)
    for sink in report.sinks:
        yield line("wrote", sink.sink, count(sink.rows_written, "row") + _marks(sink))
        if changed := changed_rows(sink):
            yield Text(f"      {changed}")


def summary(report: RunReport) -> Text:
    """The line that closes a large run."""
    read = f"{count(sum(scan.rows_read for scan in report.scans), 'row')} read, " if report.scans else ""
    written = count(sum(sink.rows_written for sink in report.sinks), "row")
    sinks = ", ".join(f"{number:,} {state}" for state, number in tally(report).items())
    figures = f" in {report.seconds:.1f} s. Sinks: {sinks}; {read}{written} written"
    return Text.assemble(f"run {report.run_id} ", _verdict(report), figures)


def history_lines(result: Runs) -> Iterator[RenderableType]:
    if result.is_one:
        yield from (text for report in result.runs for text in _past(report))
    elif result.runs:
        table = Table(box=None, pad_edge=False, header_style="bold")
        for title, is_figure in RUN_COLUMNS.items():
            table.add_column(title, justify="right" if is_figure else "left", overflow="fold")
        table.columns[0].no_wrap = True
        for report in result.runs:
            table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in run_cells(report)))
        yield table
    elif result.ok:
        yield Text("No run is recorded. A dataflow file has runs of its own: name it with -p.")


def _past(report: PastRun) -> Iterator[Text]:
    when = f", started {moment(report.started_at)} UTC, took {report.seconds:.2f} s"
    yield Text.assemble(f"{report.command} ", (report.run_id, "bold"), ": ", _verdict(report), when)
    yield from run_lines(report)
    if not is_large(report):
        for sink in report.failed_sinks:
            yield line("failed", sink.sink, ", ".join(dict.fromkeys(found.code for found in sink.diagnostics)), "red")
    yield from map(cause_text, sorted(causes(report), key=lambda cause: cause.diagnostics[0].severity == "error"))
    if is_large(report):
        yield summary(report)


def _one_line(sink: SinkReport) -> Text:
    changed = changed_rows(sink) or count(sink.rows_written, "row")
    if sink.schema_changes:
        changed += f", {count(len(sink.schema_changes), 'column')} changed"
    read = f"; {count(sink.rows_read, 'row')} read in {sink.seconds:.2f} s"
    return line("wrote", sink.sink, changed + _marks(sink) + read)


def _marks(sink: SinkReport) -> str:
    return "".join(f", {column} up to {value}" for column, value in sink.watermark.items())


def _verdict(report: RunReport) -> tuple[str, str]:
    return verdict(report), f"bold {_COLOURS[verdict(report)]}"
