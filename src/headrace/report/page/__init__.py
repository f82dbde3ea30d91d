"""A plan, a run or a list of runs as one HTML page, which has no script and loads nothing."""

from collections.abc import Collection, Iterator, Mapping
from importlib.resources import files

from headrace.report.causes import MANY, Cause, causes, grouped
from headrace.report.page.cards import card
from headrace.report.page.drawing import drawing
from headrace.report.page.markup import Content, Markup, tag
from headrace.report.page.nodes import Node, nodes_of
from headrace.report.page.tables import plan_table, reads_table, runs_table, sinks_table
from headrace.report.words import count, moment, size, tally, verdict
from headrace.run.results import Explanation, PastRun, Result, RunReport, Runs, added_up
from headrace.spec.model import Pipeline

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_SECTIONS = {"Sources": ("source",), "Joints": ("sql", "python"), "Sinks": ("sink",)}


def page(pipeline: Pipeline, result: Result) -> str:
    """Return the page. That of a past run draws no joints, as the pipeline may have changed since."""
    if isinstance(result, Runs) and result.is_one and result.runs:
        result = result.runs[0]
    result = added_up(result) if isinstance(result, RunReport) else result
    nodes = {} if isinstance(result, Runs | PastRun) else nodes_of(pipeline, result)
    has_table = isinstance(result, PastRun) or sum(node.joint.type == "sink" for node in nodes.values()) > MANY
    state = {Explanation: "plan", Runs: "history"}.get(type(result), "done") if result.ok else verdict(result)
    name = pipeline.root.resolve().name
    totals = (tag("li", tag("b", figure), " ", label) for figure, label in _totals(result, nodes.values(), has_table))
    body = tag(
        "body",
        tag("header", tag("h1", name), tag(f"span.verdict.{state}", state), _stamp(result), tag("ul", totals)),
        _table_first(result, nodes) if has_table else _graph_first(result, nodes),
        runs_table(result.runs) if isinstance(result, Runs) and result.runs else None,
    )
    style = Markup(files(__name__).joinpath("style.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", f"{name}: {state} · Headrace"), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _graph_first(result: Result, nodes: Mapping[str, Node]) -> Iterator[Content]:
    is_run = isinstance(result, RunReport)
    yield map(_problem, sorted(causes(result), key=lambda cause: cause.diagnostics[0].severity))
    if nodes:
        yield tag("figure", drawing(nodes, is_run), tabindex=0)
    for title, cards in _cards(nodes, is_run):
        yield tag("section", tag("h2", title), cards)


def _table_first(result: Result, nodes: Mapping[str, Node]) -> Iterator[Content]:
    """Yield the table of the sinks, and below it the rest, folded away. Only errors of no sink come before it."""
    is_run = isinstance(result, RunReport)
    problems = [cause for cause in grouped(result) if not cause.sinks]
    parts: dict[str, Content] = {}
    if warnings := [cause for cause in problems if cause.diagnostics[0].severity != "error"]:
        parts[count(sum(len(cause.diagnostics) for cause in warnings), "warning")] = map(_problem, warnings)
    if nodes:
        parts["Graph"] = tag("figure", drawing(nodes, is_run), tabindex=0)
    elif isinstance(result, RunReport) and result.scans:
        parts["Reads"] = reads_table(result)
    parts.update(_cards(nodes, is_run))
    if nodes or warnings:
        yield tag("nav", (tag("a", title, href=f"#part{number}") for number, title in enumerate(parts)))
    yield (_problem(cause) for cause in problems if cause.diagnostics[0].severity == "error")
    yield sinks_table(result, nodes.values()) if isinstance(result, RunReport) else plan_table(nodes.values())
    for number, (title, content) in enumerate(parts.items()):
        is_open = {"open": ""} if warnings and not number else {}
        yield tag("details.fold", tag("summary", title), tag("div", content, id=f"part{number}"), **is_open)


def _cards(nodes: Mapping[str, Node], is_run: bool) -> Iterator[tuple[str, list[Markup]]]:
    for title, kinds in _SECTIONS.items():
        if cards := [card(node, is_run) for node in nodes.values() if node.joint.type in kinds]:
            yield title, cards


def _stamp(result: Result) -> Markup | None:
    if not isinstance(result, RunReport) or not result.run_id:
        return None
    started = tag("time", f"{moment(result.started_at)} UTC", datetime=result.started_at)
    return tag("span.where.stamp", "run ", tag("code", result.run_id), " · ", started, f" · {result.seconds:.2f} s")


def _totals(result: Result, nodes: Collection[Node], has_table: bool) -> Iterator[tuple[str, str]]:
    if isinstance(result, RunReport) and has_table:
        yield from ((f"{number:,}", state) for state, number in tally(result).items())
    else:
        asked = [node.asked for node in nodes if node.asked]
        if pushed := [found.pushdown != "residual" for scan in asked for found in scan.filters]:
            yield f"{sum(pushed)} of {len(pushed)}", "filters pushed"
        if columns := [(len(scan.columns), scan.columns_total) for scan in asked if scan.columns_total]:
            yield f"{sum(used for used, _ in columns)} of {sum(total for _, total in columns)}", "columns"
    if isinstance(result, RunReport):
        if result.scans or not result.sinks:
            yield f"{sum(scan.rows_read for scan in result.scans):,}", "rows read"
        if lengths := [scan.bytes_read for scan in result.scans if scan.bytes_read is not None]:
            yield size(sum(lengths)), "read"
        yield f"{sum(sink.rows_written for sink in result.sinks):,}", "rows written"


def _problem(cause: Cause) -> Markup:
    found = cause.diagnostics[0]
    return tag(
        f"aside.{found.severity}",
        tag("b", f"{found.severity} {found.code}"),
        " ",
        tag("span.where", str(found.place)),
        tag("p", found.message),
        found.hint and tag("p.reason", found.hint),
        cause.extent and tag("details", tag("summary", cause.extent), (tag("p", d.message) for d in cause.diagnostics)),
    )
