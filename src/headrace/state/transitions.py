"""How the state of a stream changes: by a run, a replay, a change of filters, or by hand."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec.structs import replace

from headrace.classes import dataclass
from headrace.date_folders import DateFolders
from headrace.state.backward import Backward
from headrace.state.checkpoint import Filters, LowerBound, LowerBounds, Marks, ProcessedInterval, Region, StreamState
from headrace.state.marks import DAY, Mark, Span

MOST_CLOCKS = 5
"""Filters that use `now()` get an interval for each of this many runs. Later runs share the last, so it stays small."""


@dataclass(frozen=True)
class Overlap:
    """How far below its mark the next run starts."""

    lookback: Span | None = None
    strict: bool = False
    backward: Backward | None = None
    """Stands in the place of `lookback`."""
    folders: DateFolders | None = None
    """Set if the marks are the dates of these. A run then starts where a folder does."""

    def floor(self, mark: Mark, now: datetime, horizon: Mark | None = None) -> LowerBound:
        """Return where the next run starts. Raises ValueError if text is to be looked back on, and is not a time."""
        if self.lookback and self.lookback.fits(mark.kind):
            mark = mark.moved(self.lookback, -1)
        elif self.backward:
            mark = self.backward.start(mark, now)
        if self.folders:
            mark = mark.at(self.folders.start_of(mark.moment))
        bound = LowerBound(mark, not self.strict)
        return min(bound, LowerBound(horizon, True)) if horizon else bound


def highest(candidates: Iterable[Marks]) -> Marks:
    """Return the greatest mark of each column."""
    found: Marks = {}
    for marks in candidates:
        found |= {column: mark for column, mark in marks.items() if column not in found or found[column] < mark}
    return found


def ceiling(state: StreamState) -> Marks:
    """Return the bound of all rows delivered. It is above the mark after a replay ahead of it, or a mark set back."""
    return highest([state.marks, *(found.region.ceiling or {} for found in state.passes)])


def overlap_of(state: StreamState) -> Region:
    """Return the rows that the next run reads again."""
    return Region(floors=state.floors, ceiling=ceiling(state))


def resumed(state: StreamState, overlap: Overlap, basis: tuple[str, ...] | None, now: datetime) -> StreamState:
    """Return the state as today's settings read it. `basis` is None for a sink that keeps no ledger.

    An appending sink cannot start below what its ledger covers, so a longer look-back takes effect as the mark moves.
    """
    state = _closed(state, overlap, now)
    floors = state.floors
    if basis is None:
        if floors is not None and (overlap.lookback or overlap.backward):
            floors = {column: min(floor, overlap.floor(state.marks[column], now)) for column, floor in floors.items()}
        return replace(state, floors=floors, bases=())
    if floors is not None and not state.bases:
        state = replace(state, floors=_after(state.marks), disputed=())
    return state if basis in state.bases else replace(state, bases=(*state.bases, basis))


def _closed(state: StreamState, overlap: Overlap, now: datetime) -> StreamState:
    """Return the state without the months that have closed since its last run.

    A floor that is not the start of a day stays: it was set by hand, or for a transaction that was open.
    """
    if state.floors is None or overlap.backward is None or overlap.backward.closing_day is None:
        return state
    floors = dict(state.floors)
    for column, floor in state.floors.items():
        if floor.mark.is_time and not floor.mark.local_time % DAY:
            floors[column] = max(floor, overlap.floor(state.marks[column], now))
    return replace(state, floors=floors)


def under(state: StreamState, filters: Filters) -> StreamState:
    """Return the state with `filters` in force from now on."""
    number = next((i for i, old in enumerate(state.filters) if old.same_as(filters)), len(state.filters))
    if number == len(state.filters):
        state = replace(state, filters=(*state.filters, filters))
    return state if number == state.current else replace(_disputing(state), current=number, files="")


def advanced(
    state: StreamState, seen: Marks, overlap: Overlap, horizons: Mapping[str, Mark], now: datetime
) -> StreamState:
    """Move the mark, after a run whose greatest values were `seen`."""
    marks, before = highest([state.marks, seen]), state.floors or {}
    floors = {column: overlap.floor(mark, now, horizons.get(column)) for column, mark in marks.items()}
    return replace(state, marks=marks, floors={c: max(floor, before.get(c, floor)) for c, floor in floors.items()})


def with_interval(state: StreamState, new: ProcessedInterval) -> tuple[StreamState, int]:
    """Record an interval, and return its number too. One that only goes on from the last of its kind extends that."""
    passes = list(state.passes)
    alike = [number for number, old in enumerate(passes) if old.is_replay == new.is_replay]
    if alike and (extended := _extended(passes[alike[-1]], new, [passes[number].filters for number in alike])):
        passes[alike[-1]] = extended
        return replace(state, passes=tuple(passes)), alike[-1]
    return replace(state, passes=(*passes, new)), len(passes)


def _extended(old: ProcessedInterval, new: ProcessedInterval, filters: list[int]) -> ProcessedInterval | None:
    """Return one interval for both, if there is one. `filters` are those of each interval of this kind."""
    region, is_same = old.region, replace(old, region=new.region) == new
    if new.is_replay:
        if (
            is_same
            and region.end is not None
            and (region.end, region.ceiling) == (new.region.start, new.region.ceiling)
        ):
            return replace(old, region=replace(region, end=new.region.end))
        return old if old == new else None
    old = replace(old, region=replace(region, ceiling=highest([region.ceiling or {}, new.region.ceiling or {}])))
    if filters[-MOST_CLOCKS:] == [new.filters] * MOST_CLOCKS:
        return replace(old, last_clock=new.clock, last_native_clock=new.native_clock)
    return old if is_same else None


def replayed(state: StreamState, new: ProcessedInterval) -> tuple[StreamState, int]:
    """Record the interval of a replay, as `with_interval` does."""
    state, number = with_interval(state, new)
    return _disputing(state), number


def set_by_hand(state: StreamState, marks: Marks, clocks: ProcessedInterval) -> StreamState:
    """Make the next run go on after `marks`. What lies below them counts as loaded under the filters in force."""
    state, _ = with_interval(state, replace(clocks, region=Region(floors=state.floors, ceiling=state.marks | marks)))
    state = replace(state, files="", folder=replace(state.folder, last_folder=None) if state.folder else None)
    return replace(state, marks=state.marks | marks, floors=(state.floors or {}) | _after(marks))


def _after(marks: Marks) -> LowerBounds:
    return {column: LowerBound(mark, False) for column, mark in marks.items()}


def _disputing(state: StreamState) -> StreamState:
    if state.floors is None or overlap_of(state) in state.disputed:
        return state
    return replace(state, disputed=(*state.disputed, overlap_of(state)))
