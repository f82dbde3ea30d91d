"""The statistics of a whole file, from those of its row groups, as a table records them."""

import sys
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace.filters.prune import Statistics

_LONGEST_TEXT = 64
_SURROGATES = range(0xD800, 0xE000)


def combined(groups: Sequence[Statistics], kind: pa.DataType, rows: int) -> Statistics:
    counts = [group.null_count for group in groups]
    nulls = None if None in counts else sum(filter(None, counts))
    ends = [end for group in groups if not group.only_nulls for end in (group.minimum, group.maximum)]
    if not ends or any(end is None for end in ends):
        return Statistics(None, None, nulls, rows)
    low, high = pc.min_max(pa.array(ends)).values()
    if kind == pa.string():
        low, high = pa.scalar(low.as_py().decode()[:_LONGEST_TEXT]), _short_upper_bound(high.as_py().decode())
    elif pa.types.is_floating(kind):
        # Some readers put -0.0 below 0.0.
        low, high = pa.scalar(low.as_py() or -0.0, kind), pa.scalar(high.as_py() or 0.0, kind)
    return Statistics(low, high, nulls, rows)


def _short_upper_bound(text: str) -> pa.Scalar | None:
    if len(text) <= _LONGEST_TEXT:
        return pa.scalar(text)
    following = ord(text[_LONGEST_TEXT - 1]) + 1
    if following > sys.maxunicode or following in _SURROGATES:
        return None
    return pa.scalar(text[: _LONGEST_TEXT - 1] + chr(following))
