"""Pairs each actual row with an expected one, in any order, and each at most once."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from headrace.run.offline.values import Value

Row = tuple[Value, ...]
Matches = Callable[[Row, Row], bool]

_MOST_SEARCHED = 300
"""Among more rows than this that differ only within tolerances, only neighbours in sorted order are paired."""


def unpaired(
    actual: Sequence[Row], expected: Sequence[Row], loose: Sequence[bool], matches: Matches
) -> tuple[list[int], list[int]]:
    """Return the positions of the actual and of the expected rows that have no partner.

    `loose` says of each column whether it has a tolerance. The others must be equal.
    """
    groups: dict[Row, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((actual, expected)):
        for position, row in enumerate(rows):
            groups[tuple(value for value, is_loose in zip(row, loose, strict=True) if not is_loose)][side].append(
                position
            )
    extra, missing = list[int](), list[int]()
    for ours, theirs in groups.values():
        ours.sort(key=lambda position: _rank(actual[position], loose))
        theirs.sort(key=lambda position: _rank(expected[position], loose))
        pairs = _pairs([actual[at] for at in ours], [expected[at] for at in theirs], loose, matches)
        paired = set(pairs.values())
        extra += (position for at, position in enumerate(ours) if at not in paired)
        missing += (position for at, position in enumerate(theirs) if at not in pairs)
    return sorted(extra), sorted(missing)


def _rank(row: Row, loose: Sequence[bool]) -> list[tuple[str, object]]:
    values = (value for value, is_loose in zip(row, loose, strict=True) if is_loose)
    return [(value.kind, value.value if value.kind in ("number", "instant") else value.shown) for value in values]


def _pairs(actual: Sequence[Row], expected: Sequence[Row], loose: Sequence[bool], matches: Matches) -> dict[int, int]:
    """Return, by the position of an expected row, that of its partner. Both sides are sorted."""
    pairs: dict[int, int] = {}
    ours = theirs = 0
    while ours < len(actual) and theirs < len(expected):
        if matches(actual[ours], expected[theirs]):
            pairs[theirs] = ours
            ours, theirs = ours + 1, theirs + 1
        elif _rank(actual[ours], loose) < _rank(expected[theirs], loose):
            ours += 1
        else:
            theirs += 1

    def find_partner(ours: int, tried: set[int]) -> bool:
        """Take a free row, or one whose partner can take another."""
        for theirs, row in enumerate(expected):
            if theirs not in tried and matches(actual[ours], row):
                tried.add(theirs)
                if theirs not in pairs or find_partner(pairs[theirs], tried):
                    pairs[theirs] = ours
                    return True
        return False

    # With several loose columns, a small difference in the first can sort partners apart.
    if any(loose) and max(len(actual), len(expected)) <= _MOST_SEARCHED:
        for ours in set(range(len(actual))).difference(pairs.values()):
            find_partner(ours, set())
    return pairs
