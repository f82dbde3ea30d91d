"""Reads from the headers of a refusal how long the server asks to wait."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

_REMAINING = re.compile(r"rate-?limit.*remaining")
_YEAR = 365 * 86_400


def asked_wait(headers: httpx.Headers) -> float | None:
    """Return the seconds of `Retry-After`, or else those until a used-up rate limit is reset."""
    stated = [headers.get("Retry-After", "")]
    for name, value in headers.items():
        if _REMAINING.search(name) and _number(value) == 0:
            stated += (headers.get(name.replace("remaining", reset), "") for reset in ("reset-after", "reset"))
    # The IETF's drafts have both figures in one header.
    if re.search(r"\b(r|remaining)=0\b", combined := headers.get("RateLimit", "")):
        stated += re.findall(r"\b(?:t|reset)=(\d+)", combined)
    now = _moment(headers.get("Date", "")) or datetime.now(UTC)
    return next((wait for text in stated if (wait := _seconds(text.strip(), now)) is not None), None)


def _seconds(text: str, now: datetime) -> float | None:
    """Read seconds, a Unix time or a date as the seconds from `now`, which is the server's clock if it tells that."""
    if (number := _number(text.removesuffix("s"))) is None:
        due = _moment(text)
        return None if due is None else max((due - now).total_seconds(), 0)
    if number < 30 * _YEAR:
        return number
    return max((number / 1000 if number > 1000 * _YEAR else number) - now.timestamp(), 0)


def _number(text: str) -> float | None:
    return float(text) if text.replace(".", "", 1).isdecimal() else None


def _moment(text: str) -> datetime | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None
