"""How a track changes: by a run, a replay, a change of filters, or by hand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from headrace.state.checkpoint import Filters, LowerBound, LowerBounds, Marks, ProcessedInterval, Region, StreamState
from headrace.state.marks import Mark, Span


@dataclass(frozen=True)
class Overlap:
    """How far below its mark the next run starts."""

    lookback: Span | None = None
    strict: bool = False

    def floor(self, mark: Mark, horizon: Mark | None = None) -> LowerBound:
        """Raises ValueError if text is to be looked back on, and is not a time."""
        if self.lookback and self.lookback.fits(mark.kind):
            mark = mark.moved(self.lookback, -1)
        return min([LowerBound(mark, not self.strict), *([LowerBound(horizon, True)] if horizon else [])])


def highest(candidates: Iterable[Marks]) -> Marks:
    found: Marks = {}
    for marks in candidates:
        found |= {column: mark for column, mark in marks.items() if column not in found or found[column] < mark}
    return found


def ceiling(track: StreamState) -> Marks:
    """No row past this has been delivered. It is above the mark after a replay ahead of it, or a mark set back."""
    return highest([track.marks, *(found.region.ceiling or {} for found in track.passes)])


def overlap_of(track: StreamState) -> Region:
    return Region(floors=track.floors, ceiling=ceiling(track))


def resumed(track: StreamState, overlap: Overlap, basis: tuple[str, ...] | None) -> StreamState:
    """The track as today's settings read it. `basis` is None for a sink that keeps no ledger.

    An appending sink cannot start below what its ledger covers, so a longer look-back takes effect as the mark moves.
    """
    floors = track.floors
    if basis is None:
        if floors is not None and overlap.lookback:
            floors = {column: min(floor, overlap.floor(track.marks[column])) for column, floor in floors.items()}
        return replace(track, floors=floors, bases=())
    if floors is not None and not track.bases:
        track = replace(track, floors=_after(track.marks), disputed=())
    return track if basis in track.bases else replace(track, bases=(*track.bases, basis))


def under(track: StreamState, filters: Filters) -> StreamState:
    """The track with `filters` in force from now on."""
    number = next((i for i, old in enumerate(track.filters) if old.same_as(filters)), len(track.filters))
    if number == len(track.filters):
        track = replace(track, filters=(*track.filters, filters))
    return track if number == track.current else replace(_disputing(track), current=number)


def advanced(track: StreamState, seen: Marks, overlap: Overlap, horizons: Mapping[str, Mark]) -> StreamState:
    """After a run whose greatest values were `seen`."""
    marks, before = highest([track.marks, seen]), track.floors or {}
    floors = {column: overlap.floor(mark, horizons.get(column)) for column, mark in marks.items()}
    return replace(track, marks=marks, floors={c: max(floor, before.get(c, floor)) for c, floor in floors.items()})


def with_pass(track: StreamState, new: ProcessedInterval) -> tuple[StreamState, int]:
    """Returns the number of the pass too. One that only goes on from the last of its kind extends that."""
    passes = list(track.passes)
    number = max((i for i, old in enumerate(passes) if old.is_replay == new.is_replay), default=None)
    if number is not None and replace(old := passes[number], region=new.region) == new:
        region, top = old.region, highest([old.region.ceiling or {}, new.region.ceiling or {}])
        if not new.is_replay:
            passes[number] = replace(old, region=replace(region, ceiling=top))
        elif region.end is not None and region.end == new.region.start and region.ceiling == new.region.ceiling:
            passes[number] = replace(old, region=replace(region, end=new.region.end))
        elif region != new.region:
            number = None
        if number is not None:
            return replace(track, passes=tuple(passes)), number
    return replace(track, passes=(*passes, new)), len(passes)


def replayed(track: StreamState, new: ProcessedInterval) -> tuple[StreamState, int]:
    track, number = with_pass(track, new)
    return _disputing(track), number


def set_by_hand(track: StreamState, marks: Marks, clocks: ProcessedInterval) -> StreamState:
    """The next run goes on after `marks`. What lies below them counts as loaded under the filters in force."""
    track, _ = with_pass(track, replace(clocks, region=Region(floors=track.floors, ceiling=track.marks | marks)))
    return replace(track, marks=track.marks | marks, floors=(track.floors or {}) | _after(marks))


def _after(marks: Marks) -> LowerBounds:
    return {column: LowerBound(mark, False) for column, mark in marks.items()}


def _disputing(track: StreamState) -> StreamState:
    if track.floors is None or overlap_of(track) in track.disputed:
        return track
    return replace(track, disputed=(*track.disputed, overlap_of(track)))
