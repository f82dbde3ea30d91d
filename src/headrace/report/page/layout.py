"""Lays a connected graph out in layers from left to right, with few crossings and no edge through a box."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean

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
