"""Tells the dates of a sheet from its times of day and durations. To Excel all are moments."""

import re
from collections.abc import Callable
from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.facts import joined, matches

_MOMENT = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?"
_EARLY = "1910"
"""A duration is a moment that counts from 1900 or 1904. A later one is taken for a date."""
_DAY = 86_400_000
_ISO_DURATION = re.compile(r"(-?)P(?:0+Y)?(?:0+M)?(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")


def with_times(texts: pa.Array, spans: Callable[[], pa.Array], is_duration: Callable[[int], bool]) -> pa.Array:
    """Spell the moments of a column as dates, timestamps, or hours, minutes and seconds.

    `spans` gives each cell as a duration, and `is_duration` whether the cell in a row is formatted as one. Both read
    the sheet again.
    """
    is_moment = matches(texts, _MOMENT).fill_null(False)
    if not is_moment.true_count:
        return texts
    is_early = pc.and_(is_moment, pc.less(texts, _EARLY)).fill_null(False)
    if is_early.true_count:
        early = spans().filter(is_early).cast(pa.duration("ms")).cast(pa.int64())
        sizes = pc.abs(early)
        least, greatest = pc.min_max(sizes).as_py().values()
        are_days = _are_days(texts.filter(is_early))
        if is_early.true_count == is_moment.true_count:
            is_evident = greatest < 60 * _DAY and (least < _DAY or not are_days)
        else:
            is_evident = greatest < _DAY and not are_days
        if is_evident or is_duration(pc.indices_nonzero(is_early)[pc.index(sizes, greatest).as_py()].as_py()):
            texts, is_moment = pc.replace_with_mask(texts, is_early, _clock(early)), pc.and_not(is_moment, is_early)
    if not _are_days(texts.filter(is_moment)):
        return texts
    return pc.if_else(is_moment, pc.utf8_slice_codeunits(texts, 0, 10), texts)


def iso_durations(texts: list[str]) -> list[str]:
    """Spell as other durations those that an .ods file stores, such as PT30H00M00S. Other text stays as it is."""
    spans = [_milliseconds(text) for text in texts]
    return list(pc.coalesce(_clock(pa.array(spans, pa.int64())), pa.array(texts, pa.string())).to_pylist())


def _milliseconds(text: str) -> int | None:
    if not (found := _ISO_DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[1:])
    span = round(timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds) / timedelta(milliseconds=1))
    return -span if found[1] else span


def _clock(milliseconds: pa.Array) -> pa.Array:
    sizes = pc.abs(milliseconds)
    hours = pc.utf8_lpad(pc.divide(sizes, _DAY // 24).cast(pa.string()), 2, "0")
    rest = pc.utf8_slice_codeunits(sizes.cast(pa.timestamp("ms")).cast(pa.string()), len("1970-01-01 00"))
    return joined(pc.if_else(pc.less(milliseconds, 0), "-", ""), hours, pc.replace_substring(rest, ".000", ""))


def _are_days(moments: pa.Array) -> bool:
    return not pc.ends_with(moments, " 00:00:00").false_count
