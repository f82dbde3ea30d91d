"""The pipeline as an SVG picture. Each box links to its joint's card."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from unicodedata import east_asian_width

from headrace.report.page.layout import HEIGHT, WIDTH, GraphLayout, Point, components, lay_out
from headrace.report.page.markup import Markup, tag
from headrace.report.page.nodes import Node
from headrace.report.words import count, share_of_rows
from headrace.secrets import redact
from headrace.spec.model import SinkJoint

_MARGIN, _HEADING, _INSET = 12, 28, 14
_CHECK_SIGNS = {"failed": "✗", "warned": "!", "declared": "◇", "passed": "✓"}
"""The gravest first."""


def drawing(nodes: Mapping[str, Node], is_run: bool) -> Markup:
    parts, width, top = [], 0.0, 0.0
    for names in components({name: node.upstream for name, node in nodes.items()}):
        layout = lay_out({name: nodes[name].upstream for name in names})
        flow = nodes[names[0]].joint.part_of
        frame, heading = (_frame(flow, layout), _HEADING) if flow else (None, 0)
        edges = (
            tag(f"path.edge.{nodes[first].id}.{nodes[last].id}", d=_path(points), marker_end="url(#arrow)")
            for (first, last), points in layout.routes.items()
        )
        boxes = (_box(nodes[name], corner, bool(flow), is_run) for name, corner in layout.corners.items())
        parts.append(tag("g.part", frame, edges, boxes, transform=f"translate({_MARGIN} {top + _MARGIN + heading})"))
        width, top = max(width, layout.width + 2 * _MARGIN), top + heading + layout.height + 3 * _MARGIN
    size = {"markerWidth": 8, "markerHeight": 8, "markerUnits": "userSpaceOnUse"}
    arrow = tag("marker", tag("path", d="M0 0L8 4L0 8z"), id="arrow", refX=8, refY=4, **size)
    lit = ",".join(f"svg:has([href='#{node.id}']:is(:hover,:focus)) .{node.id}" for node in nodes.values())
    style = tag("style", Markup(f"{lit}{{stroke:var(--accent);stroke-width:2.5}}"))
    return tag("svg", style, arrow, parts, width=width, height=top - _MARGIN, aria_label="The pipeline")


def _frame(flow: str, layout: GraphLayout) -> list[Markup]:
    size = {"width": layout.width + 2 * _MARGIN - 2, "height": layout.height + _HEADING + 2 * _MARGIN - 2}
    return [
        tag("rect.frame", x=1 - _MARGIN, y=1 - _MARGIN - _HEADING, rx=12, **size),
        tag("text.flow", _fitted(flow, int(layout.width / 9)), x=2, y=-14),
    ]


def _path(points: list[Point]) -> str:
    (x, y), *rest = points
    steps = [f"M{x:g} {y:g}"]
    for (to_x, to_y), curves in zip(rest, cycle((True, False))):
        bend = (x + to_x) / 2
        steps.append(f"C{bend:g} {y:g} {bend:g} {to_y:g} {to_x - 8:g} {to_y:g}h8" if curves else f"H{to_x:g}")
        x, y = to_x, to_y
    return "".join(steps)


def _box(node: Node, corner: Point, is_in_flow: bool, is_run: bool) -> Markup:
    joint = node.joint
    title = (node.table or node.role) if is_in_flow else joint.name
    return tag(
        f"a.node.{node.classes}",
        tag("title", joint.label),
        tag("rect.box", width=WIDTH, height=HEIGHT, rx=8),
        tag("rect.stripe", x=0, y=10, width=3, height=HEIGHT - 20, rx=1.5),
        tag("text.kind", _fitted(" · ".join(filter(None, (joint.type, node.storage))), 21), x=_INSET, y=18),
        tag("text.name", _fitted(title, 23), x=_INSET, y=38),
        tag("text.figure", _fitted(_figure(node, is_run), 28), x=_INSET, y=56),
        _badges(node),
        href=f"#{node.id}",
        transform=f"translate({corner[0]:g} {corner[1]:g})",
    )


def _badges(node: Node) -> Iterator[Markup]:
    outcomes = [outcome for _, outcome in node.checks]
    if gravest := next((outcome for outcome in _CHECK_SIGNS if outcome in outcomes), None):
        label = f"{_CHECK_SIGNS[gravest]} {count(len(outcomes), 'check')}"
        yield tag(f"rect.badge.{gravest}", x=WIDTH - 84, y=-8, width=76, height=16, rx=8)
        yield tag(f"text.badge.{gravest}", label, x=WIDTH - 46, y=3.5)


def _figure(node: Node, is_run: bool) -> str:
    if node.written:
        return f"{count(node.written.rows_written, 'row')} written"
    if node.has_failed:
        return "failed"
    if read := node.read:
        return share_of_rows(read) or f"{count(read.rows_read, 'row')} read"
    if node.asked and (filters := node.asked.filters):
        return f"{sum(found.pushdown != 'residual' for found in filters)} of {count(len(filters), 'filter')} pushed"
    if node.asked:
        return count(len(node.asked.columns), "column")
    if isinstance(node.joint, SinkJoint):
        return "not written" if is_run else node.joint.write.mode.value
    return count(len(node.upstream), "input") if node.upstream else ""


def _fitted(text: str, room: int) -> str:
    """Shorten `text`, as SVG does not wrap or clip it. The middle goes: long names tend to differ at their ends."""
    text = redact(text)
    room = room * 3 // 5 if any(east_asian_width(character) in "WF" for character in text) else room
    return text if len(text) <= room else f"{text[: room // 2]}…{text[-((room - 1) // 2) :]}"
