"""What a request tells a source that can only be asked for roughly the right rows."""

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from headrace.contract import Hint, ScanRequest
from headrace.filters import TRUE, Compare, Filter, In, IsNull, Leaf, Like, all_of, columns_of, map_leaves
from headrace.sql.logic import conjuncts
from headrace.sql.quoting import fold


def hint_of(request: ScanRequest) -> Hint:
    window = request.window
    is_plain = not (request.filters or window or request.order or request.distinct)
    tested = [*request.filters, *([window.filter] if window else [])]
    bounded = {*columns_of(window.filter), *window.start, *window.end}.union(*window.parts.values()) if window else ()
    return Hint(
        filters=tuple(found for part in request.filters for found in comparisons(part)),
        columns=tuple(dict.fromkeys([*request.columns, *sorted(set[str]().union(*map(columns_of, tested)))])) or None,
        limit=request.limit if is_plain else None,
        watermarks=tuple(sorted(bounded)),
        start=window.start if window else {},
        end=window.end if window else {},
        parts=window.parts if window else {},
        implied=partial(implied_on, all_of(request.filters)),
    )


def implied_on(whole: Filter, columns: pa.Schema) -> Filter:
    """Return what a filter implies for some columns alone. A test that was made for another type is left out."""

    def is_kept(leaf: Leaf) -> bool:
        if not columns_of(leaf) <= set(columns.names):
            return False
        kind = columns.field(leaf.column).type
        match leaf:
            case Compare(value=constant) | In(values=constant):
                return bool(constant.type == kind)
            case Like():
                return bool(kind == pa.string())
        return isinstance(leaf, IsNull)

    return map_leaves(whole, lambda leaf: leaf if is_kept(leaf) else TRUE)


def comparisons(part: Filter) -> Iterator[Compare]:
    """Yield the comparisons that hold for every row that passes a filter."""
    for leaf in conjuncts(part):
        if isinstance(leaf, Compare):
            yield leaf
        elif isinstance(leaf, In) and len(leaf.values) == 1 and not leaf.negated:
            yield Compare(leaf.column, "=", leaf.values[0])


def is_within(wanted: Mapping[str, pa.Scalar], had: Mapping[str, pa.Scalar], comparison: str) -> bool:
    """Whether each bound that a read `had` compares so with the one that is `wanted`."""
    bounds = {fold(name): value for name, value in wanted.items()}
    try:
        return all(
            fold(name) in bounds and pc.call_function(comparison, [bounds[fold(name)], value]).as_py()
            for name, value in had.items()
        )
    except pa.ArrowException:
        # Bounds of types that do not compare: the request is then fetched afresh.
        return False
