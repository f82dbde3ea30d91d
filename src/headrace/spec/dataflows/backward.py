"""The `backward` keys of a source or its connection, as a look-back."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from headrace.errors import Code, Diagnostics, warning
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.model import Watermark
from headrace.state.backward import Backward

_Count = Annotated[int, Meta(ge=0, le=10**9)]


class BackwardKeys(Options, frozen=True, kw_only=True):
    days: Annotated[float, Meta(ge=0, le=10**9)] | None = None
    hours: _Count | None = None
    months: _Count | None = None
    years: _Count | None = None
    closing_day: Annotated[int, Meta(ge=0, le=31)] | None = None


BACKWARD_KEYS = ("backward", *(f"backward_{unit}" for unit in BackwardKeys.__struct_fields__))


def with_backward(
    watermark: Watermark | None, name: str, own: Entries, shared: Entries, remarks: Diagnostics
) -> Watermark | None:
    """Return the watermark with the source's `own` look-back, or else its connection's. `lookback` goes over both."""
    units = _units(own) or (_units(shared) if watermark else Entries(own.place))
    keys = parse_options(BackwardKeys, units, "a look-back", units.where)
    ignored = {}
    if watermark is None:
        ignored = dict.fromkeys(units, "it has no 'watermark_columns'")
    elif keys.closing_day is not None:
        ignored = {unit: "'closing_day' says where a run starts" for unit in ("days", "hours") if units.get(unit)}
    for unit, reason in ignored.items():
        message = f"The look-back's '{unit}' has no effect on '{name}': {reason}."
        remarks.append(warning(Code.NO_EFFECT, message, "Remove it.", units.where(unit)))
    seconds = round((keys.days or 0) * 86_400) + (keys.hours or 0) * 3600
    backward = Backward(seconds * 10**9, (keys.months or 0) + 12 * (keys.years or 0), keys.closing_day)
    if watermark is None or watermark.overlap.lookback is not None or backward == Backward():
        return watermark
    return replace(watermark, overlap=replace(watermark.overlap, backward=backward))


def _units(configure: Entries) -> Entries:
    """Return the flat keys under their units, and those of `backward` over them."""
    units = Entries(configure.place)
    for key in BACKWARD_KEYS[1:]:
        if key in configure:
            units.put(key.removeprefix("backward_"), configure[key], configure.where(key))
    nested = as_mapping(configure.get("backward"), "'backward'", configure.where("backward"))
    for unit in nested:
        units.put(unit, nested[unit], nested.where(unit))
    return units
