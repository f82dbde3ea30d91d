"""The marks of a source whose rows fall into parts.

Each watermark column of each part counts as a column of its own, named `PART:COLUMN`, in which only the rows of that
part have a value. A new part is then a column with no mark yet, and every transition holds as it is.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from headrace.state.checkpoint import LowerBound, Marks, Region, StreamState
from headrace.state.marks import Mark

B = TypeVar("B", Mark, LowerBound)

SEEN = Mark("number", "0")
"""Under `PART:`, it says that a part was read whose rows had no watermark."""


def key_of(part: str, column: str) -> str:
    return f"{part}:{column}"


def parts_in(keys: Iterable[str]) -> list[str]:
    """Return the parts that have a mark or a floor among `keys`."""
    return list(dict.fromkeys(key.partition(":")[0] for key in keys))


def of_column(bounds: Mapping[str, B], column: str) -> dict[str, B]:
    """Return the marks or floors of one column, by part."""
    split = ((key.partition(":"), bound) for key, bound in bounds.items())
    return {part: bound for (part, _, name), bound in split if name == column}


def for_parts(marks: Marks, parts: Iterable[str]) -> Marks:
    """Give each of the parts the same marks."""
    return {key_of(part, column): mark for part in parts for column, mark in marks.items()}


def overall(state: StreamState) -> StreamState:
    """Return a state to show: with the greatest mark and the least floor of any part."""
    if state.parts_by is None:
        return state

    def by_column(bounds: Mapping[str, B]) -> dict[str, list[B]]:
        return {column: found for column in state.columns if (found := list(of_column(bounds, column).values()))}

    def summed_up(region: Region) -> Region:
        floors = region.floors and {column: min(found) for column, found in by_column(region.floors).items()}
        ceiling = region.ceiling and {column: max(found) for column, found in by_column(region.ceiling).items()}
        return replace(region, floors=floors, ceiling=ceiling)

    whole = summed_up(Region(floors=state.floors, ceiling=state.marks))
    passes = tuple(replace(found, region=summed_up(found.region)) for found in state.passes)
    return replace(state, parts_by=None, marks=whole.ceiling or {}, floors=whole.floors, passes=passes, disputed=())
