"""The pipeline as an SVG picture: layers from left to right, with few crossings and no edge through a box."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, cycle, pairwise
from statistics import fmean
from unicodedata import east_asian_width

from headrace.classes import dataclass
from headrace.report.page.markup import Markup, tag
from headrace.report.page.nodes import Node
from headrace.report.words import count, share_of_rows
from headrace.secrets import redact
from headrace.spec.model import SinkJoint

WIDTH, HEIGHT = 208, 68
_COLUMN_GAP, _ROW_GAP, _LANE = 60, 16, 2
_SWEEPS = 6

_Spot = tuple[str, int]
"""A node in its own layer; in a later one, the lane that its edges share to pass through."""
Point = tuple[float, float]


@dataclass(frozen=True)
class GraphLayout:
    """Where the boxes and the edges of a graph lie."""

    corners: dict[str, Point]
    routes: dict[tuple[str, str], list[Point]]
    """The points of each edge. It curves from the first to the second, runs level to the third, and so on."""
    width: float
    height: float


def components(upstream: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """The parts that no edge connects. `upstream` has each node after those that it reads, and so has each part."""
    parts: dict[str, set[str]] = {}
    for name, others in upstream.items():
        merged = {name}.union(*(parts[other] for other in others))
        parts |= dict.fromkeys(merged, merged)
    found: dict[int, list[str]] = {}
    for name in upstream:
        found.setdefault(id(parts[name]), []).append(name)
    return list(found.values())


def lay_out(upstream: Mapping[str, Sequence[str]]) -> GraphLayout:
    depth = _depths(upstream)
    paths = {
        (first, last): [*((first, layer) for layer in range(depth[first], depth[last])), (last, depth[last])]
        for last, others in upstream.items()
        for first in others
    }
    left: dict[_Spot, list[_Spot]] = defaultdict(list)
    right: dict[_Spot, list[_Spot]] = defaultdict(list)
    for before, after in dict.fromkeys(pair for path in paths.values() for pair in pairwise(path)):
        left[after].append(before)
        right[before].append(after)
    heights = {spot: HEIGHT if spot[1] == depth[spot[0]] else _LANE for spot in (*depth.items(), *left)}
    layers: list[list[_Spot]] = [[] for _ in range(max(depth.values()) + 1)]
    for spot in heights:
        layers[spot[1]].append(spot)

    middle = {spot: float(row * HEIGHT) for layer in layers for row, spot in enumerate(layer)}
    for neighbours, order in [(right, layers[::-1]), (left, layers)] * _SWEEPS:
        for layer in order:
            wanted = {spot: fmean(middle[other] for other in neighbours[spot] or [spot]) for spot in layer}
            layer.sort(key=wanted.__getitem__)
            middle |= zip(layer, _spread([wanted[s] for s in layer], [heights[s] for s in layer]), strict=True)

    top = min(middle[spot] - heights[spot] / 2 for spot in heights)
    middle = {spot: round(y - top) for spot, y in middle.items()}
    height = max(middle[spot] + heights[spot] / 2 for spot in heights)
    # The edges of a tall graph are steep, and need room to be told apart.
    gap = min(max(height // 12, _COLUMN_GAP), 3 * _COLUMN_GAP)
    step = WIDTH + gap
    return GraphLayout(
        {name: (layer * step, middle[name, layer] - HEIGHT / 2) for name, layer in depth.items()},
        {
            edge: [(spot[1] * step + offset, middle[spot]) for spot in path for offset in (0, WIDTH)][1:-1]
            for edge, path in paths.items()
        },
        len(layers) * step - gap,
        height,
    )


def _depths(upstream: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Each node as far left as it can stand, except that a source stands just before its first reader."""
    depth: dict[str, int] = {}
    readers: dict[str, list[int]] = defaultdict(list)
    for name, others in upstream.items():
        depth[name] = max((depth[other] + 1 for other in others), default=0)
        for other in others:
            readers[other].append(depth[name])
    return {name: layer or min(readers[name], default=1) - 1 for name, layer in depth.items()}


def _spread(wanted: Sequence[float], heights: Sequence[int]) -> list[float]:
    """The middles nearest to `wanted` that keep their order and their distance: neighbours that clash move as one."""
    offsets = list(accumulate(((above + below) / 2 + _ROW_GAP for above, below in pairwise(heights)), initial=0))
    blocks: list[list[float]] = []
    for middle, offset in zip(wanted, offsets, strict=True):
        blocks.append([middle - offset])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            last = blocks.pop()
            blocks[-1] += last
    starts = (start for block in blocks for start in [fmean(block)] * len(block))
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]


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
    title = (node.table or node.role) if is_in_flow or joint.part_of else joint.name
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
        return "not written" if is_run else node.joint.mode
    return count(len(node.upstream), "input") if node.upstream else ""


def _fitted(text: str, room: int) -> str:
    """Shorten `text`, as SVG does not wrap or clip it. The middle goes: long names tend to differ at their ends."""
    text = redact(text)
    room = room * 3 // 5 if any(east_asian_width(character) in "WF" for character in text) else room
    return text if len(text) <= room else f"{text[: room // 2]}…{text[-((room - 1) // 2) :]}"
