"""Decides which reads wait for the join keys of which others."""

from collections.abc import Mapping
from dataclasses import dataclass

from headrace.sql.column_refs import Origin


@dataclass(frozen=True)
class Size:
    """The estimated rows of a source, with its filters and without. None where the storage cannot tell."""

    filtered: int | None
    total: int | None


def key_suppliers(wanted: Mapping[str, list[Origin]], sizes: Mapping[str, Size]) -> dict[str, list[Origin]]:
    """Of the keys that each source could use, those that it gets. No source waits, in the end, for itself.

    Any order gives the right rows: each filter is implied by the SQL whatever the other reads returned. The smallest
    read goes first, and is assumed to thin out its partners as much as it was thinned out itself.
    """
    involved = {*wanted, *(origin.source for origins in wanted.values() for origin in origins)}
    rows = {name: float(size.filtered or 0) for name, size in sizes.items() if name in involved}
    rows |= {name: float("inf") for name in wanted if sizes[name].filtered is None}
    suppliers: dict[str, list[Origin]] = {name: [] for name in wanted}
    while rows:
        first = min(rows, key=lambda name: (rows[name], name in wanted, name))
        count = rows.pop(first)
        share = min(count / total, 1.0) if (total := sizes[first].total) else 1.0
        for name in rows.keys() & wanted.keys():
            origins = [origin for origin in wanted[name] if origin.source == first]
            if origins:
                suppliers[name] += origins
                rows[name] = max(rows[name] * share, 1.0) if share else 1.0
    return suppliers
