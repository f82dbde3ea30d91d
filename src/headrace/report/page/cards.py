"""The details of one joint."""

from collections.abc import Iterator

from headrace.report.page.markup import Content, Markup, tag
from headrace.report.page.nodes import Node
from headrace.report.words import WAYS, amount, changed_rows, count, shortened
from headrace.run.results import ExplainedFilter, ExplainedScan, ScanReport
from headrace.spec.model import PythonJoint, SinkJoint, SourceJoint
from headrace.sql.quoting import quote_name

_LONGEST_TEXT = 10_000


def card(node: Node, is_run: bool) -> Markup:
    joint = node.joint
    where = " · ".join(filter(None, (node.storage, node.table, str(joint.place))))
    heading = tag("header", tag("span.role", node.role), tag("h3", joint.label), tag("span.where", where))
    rows = ((tag("dt", term), tag("dd", content)) for term, content in _facts(node, is_run))
    return tag(f"article.card.{node.classes}", heading, tag("dl", rows), id=node.id)


def _facts(node: Node, is_run: bool) -> Iterator[tuple[str, Content]]:
    joint = node.joint
    if isinstance(description := joint.settings.get("description"), str):
        yield "About", description
    if isinstance(joint, SourceJoint):
        if node.read:
            yield "Read", (_share(node.read), amount(node.read))
        if joint.watermark:
            yield "Watermark", ", ".join(joint.watermark.columns)
        if node.asked:
            yield from _asked(node.asked)
        else:
            yield "Request", "none was made" if is_run else "not planned"
    elif isinstance(joint, PythonJoint):
        yield "Function", tag("code", joint.function)
    else:
        if isinstance(joint, SinkJoint):
            yield from _sink(node, joint, is_run)
        sql = joint.query.sql.strip()
        for step in node.upstream:
            if step.startswith("__"):
                sql = sql.replace(quote_name(step), "previous_step")
        yield "SQL", tag("pre", shortened(sql, _LONGEST_TEXT))
    if node.checks:
        yield "Checks", (_judged(outcome, tag("code", check.title)) for check, outcome in node.checks)


def _asked(scan: ExplainedScan) -> Iterator[tuple[str, Content]]:
    total = f"{len(scan.columns)} of {scan.columns_total}" if scan.columns_total else str(len(scan.columns))
    yield "Columns", (tag("span.total", total), ((" ", tag("code.column", name)) for name in scan.columns))
    if scan.filters:
        yield "Filters", map(_filter, scan.filters)
    if scan.keys_from:
        yield "Keys of", ", ".join(scan.keys_from)
    if scan.limit is not None:
        yield "Limit", f"{scan.limit:,}"
    yield "Request", tag("pre.request", shortened(scan.request or "unknown", _LONGEST_TEXT))


def _filter(found: ExplainedFilter) -> Markup:
    sql, origin = tag("code", shortened(found.sql, 500)), tag("span.where", found.origin)
    return _judged(found.pushdown, sql, " ", origin, tag("p.reason", found.reason))


def _judged(verdict: str, *content: Content) -> Markup:
    return tag("div.judged", tag(f"span.verdict.{verdict}", verdict), tag("div", content))


def _share(read: ScanReport) -> Markup | None:
    """A bar of what was read against what is there, by the finest measure known."""
    files = read.files_read and read.files_read + (read.files_skipped or 0)
    for part, whole in (
        (read.rows_read, read.rows_total or read.rows_estimated),
        (read.bytes_read, read.bytes_total),
        (read.files_read, files),
    ):
        if part is not None and whole:
            return tag("span.bar", tag("span", style=f"width:{min(part / whole, 1):.1%}"))
    return None


def _sink(node: Node, joint: SinkJoint, is_run: bool) -> Iterator[tuple[str, Content]]:
    keys = ", ".join(node.mirror.key if node.mirror else joint.write.keys)
    yield "Mode", f"{joint.mode} by {keys}" if keys else joint.mode
    if mirror := node.mirror:
        yield "Changes", _judged(mirror.changes, WAYS[mirror.changes], tag("p.reason", mirror.reason))
    if is_run:
        yield "Wrote", count(node.written.rows_written, "row") if node.written else "nothing; the sink is as it was"
    if node.written and node.written.watermark:
        yield "Mark", tag("code", ", ".join(f"{name} = {value}" for name, value in node.written.watermark.items()))
    if node.written and (changed := changed_rows(node.written)):
        yield "Rows", changed
