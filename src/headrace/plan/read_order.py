"""Decides which read waits for the join keys of which."""

from collections.abc import Collection, Mapping

from headrace.classes import dataclass
from headrace.sql.column_refs import Origin
from headrace.sql.filtered_inputs import FilteredOrigin


@dataclass(frozen=True)
class Size:
    """The estimated rows of a source, with its filters and without. None where the storage cannot tell."""

    filtered: int | None
    total: int | None


def key_suppliers(
    wanted: Mapping[str, list[Origin]], behind: Mapping[Origin, Collection[str]], sizes: Mapping[str, Size]
) -> dict[str, list[Origin]]:
    """Of the keys that each source could use, those that it gets. No source waits, in the end, for itself.

    `behind` has the sources that must be read before the keys of an origin are known.
    Any order gives the right rows: each filter is implied by the SQL whatever the other reads returned. The smallest
    read goes first, and is assumed to thin out its partners as much as it was thinned out itself.
    """
    rows = {name: float(size.filtered or 0) for name, size in sizes.items()}
    rows |= {name: float("inf") for name in wanted if sizes[name].filtered is None}
    wanted = {name: [o for o in found if _pays(o, behind[o], name, rows)] for name, found in wanted.items()}
    suppliers: dict[str, list[Origin]] = {name: [] for name in wanted}
    while rows:
        first = min(rows, key=lambda name: (rows[name], name in wanted, name))
        count = rows.pop(first)
        share = min(count / total, 1.0) if (total := sizes[first].total) else 1.0
        for name in rows.keys() & wanted.keys():
            origins = [o for o in wanted[name] if first in behind[o] and rows.keys().isdisjoint(behind[o])]
            if origins:
                suppliers[name] += origins
                rows[name] = max(rows[name] * share, 1.0) if share else 1.0
    return suppliers


def _pays(origin: Origin, behind: Collection[str], name: str, rows: Mapping[str, float]) -> bool:
    """Whether keys are worth their cost. A subquery runs twice for them, so its tables must be the smaller ones."""
    return not isinstance(origin, FilteredOrigin) or all(rows[other] <= rows[name] for other in behind)
