"""Keeps secret variables out of a checkpoint: a condition that has one is stored masked, with a digest of its text."""

import re
from collections.abc import Callable
from hashlib import sha256

from msgspec.structs import replace

from headrace.spec.variables import Variables
from headrace.state.checkpoint import Filters

_DIGEST = re.compile(r"\*\*\* digest [0-9a-f]{16}$")


def concealed(text: str, variables: Variables) -> str:
    """Return `text` as it is stored. With a digest at its end, it is no valid SQL."""
    masked = variables.masked(text)
    return text if masked == text else f"{masked} *** digest {sha256(text.encode()).hexdigest()[:16]}"


def to_store(filters: Filters, variables: Variables) -> Filters:
    return _each(filters, lambda text: concealed(text, variables))


def revealed(stored: Filters, today: Filters, variables: Variables) -> Filters:
    """Return stored filters with the text of each concealed condition that is still in force."""
    texts = {concealed(text, variables): text for text in _conditions(today)}
    filters = _each(stored, lambda text: texts.get(text, text))
    if any(map(_DIGEST.search, _conditions(filters))):
        return replace(filters, opaque=filters.opaque or "an old filter with a secret variable, which is not stored")
    return filters


def _conditions(filters: Filters) -> list[str]:
    return [*filter(None, [filters.native]), *filters.source, *filters.downstream]


def _each(filters: Filters, change: Callable[[str], str]) -> Filters:
    source, downstream = tuple(map(change, filters.source)), tuple(map(change, filters.downstream))
    return replace(filters, native=filters.native and change(filters.native), source=source, downstream=downstream)
