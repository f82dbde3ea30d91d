"""A plan or a run as one HTML page, which has no script and loads nothing."""

from collections.abc import Collection, Iterator
from importlib.resources import files

from headrace.errors import Diagnostic
from headrace.report.page.cards import card
from headrace.report.page.drawing import drawing
from headrace.report.page.markup import Markup, tag
from headrace.report.page.nodes import Node, nodes_of
from headrace.report.words import size
from headrace.run.results import Explanation, Result, RunReport
from headrace.spec.model import Pipeline

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_SECTIONS = {"Sources": ("source",), "Joints": ("sql", "python"), "Sinks": ("sink",)}


def page(pipeline: Pipeline, result: Result) -> str:
    nodes, is_run = nodes_of(pipeline, result), isinstance(result, RunReport)
    state = "failed" if not result.ok else "plan" if isinstance(result, Explanation) else "done"
    name = pipeline.root.resolve().name
    style = Markup(files(__name__).joinpath("style.css").read_text("utf-8"))
    totals = (tag("li", tag("b", figure), " ", label) for figure, label in _totals(nodes.values(), is_run))
    body = tag(
        "body",
        tag("header", tag("h1", name), tag(f"span.verdict.{state}", state), tag("ul", totals)),
        map(_problem, sorted(result.diagnostics, key=lambda found: found.severity)),
        tag("figure", drawing(nodes, is_run), tabindex=0) if nodes else None,
        (
            tag("section", tag("h2", title), cards)
            for title, kinds in _SECTIONS.items()
            if (cards := [card(node, is_run) for node in nodes.values() if node.joint.type in kinds])
        ),
    )
    head = tag("head", _HEAD, tag("title", f"{name}: {state} · Headrace"), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _totals(nodes: Collection[Node], is_run: bool) -> Iterator[tuple[str, str]]:
    asked, read = [node.asked for node in nodes if node.asked], [node.read for node in nodes if node.read]
    pushed = [found.pushdown != "residual" for scan in asked for found in scan.filters]
    columns = [(len(scan.columns), scan.columns_total) for scan in asked if scan.columns_total]
    lengths = [scan.bytes_read for scan in read if scan.bytes_read is not None]
    if pushed:
        yield f"{sum(pushed)} of {len(pushed)}", "filters pushed"
    if columns:
        yield f"{sum(used for used, _ in columns)} of {sum(total for _, total in columns)}", "columns"
    if is_run:
        yield f"{sum(scan.rows_read for scan in read):,}", "rows read"
    if lengths:
        yield size(sum(lengths)), "read"
    if is_run:
        yield f"{sum(node.written.rows_written for node in nodes if node.written):,}", "rows written"


def _problem(found: Diagnostic) -> Markup:
    return tag(
        f"aside.{found.severity}",
        tag("b", f"{found.severity} {found.code}"),
        " ",
        tag("span.where", str(found.place)),
        tag("p", found.message),
        found.hint and tag("p.reason", found.hint),
    )
