"""The keys that a log names, as a filter that means the same to a source and to a sink."""

import pyarrow as pa
import pyarrow.compute as pc

from headrace.filters import FALSE, Compare, Filter, In, IsNull, all_of, any_of

_MOST_GROUPS = 500
"""A longer filter takes a database more time to plan than the further rows take to read."""


def filter_of(keys: pa.Table) -> Filter:
    """Return a filter that keeps the rows of these distinct keys.

    Of very many keys of several columns, it keeps every combination of their values.
    """
    if keys.num_columns == 1:
        return _among(keys.column_names[0], keys.column(0).combine_chunks())
    values = {name: pc.unique(keys[name]) for name in keys.column_names}
    combinations = all_of(_among(name, own) for name, own in values.items())
    *others, last = sorted(values, key=lambda name: len(values[name]))
    groups = keys.group_by(others, use_threads=False).aggregate([(last, "list")])
    if not 1 < len(groups) <= _MOST_GROUPS:
        return combinations
    exact = (
        all_of([*map(_equal, others, shared), _among(last, own.values)]) for *shared, own in zip(*groups, strict=True)
    )
    return all_of([combinations, any_of(exact)])


def _among(column: str, values: pa.Array) -> Filter:
    known = values.drop_null()
    return any_of([In(column, known) if len(known) else FALSE, IsNull(column) if values.null_count else FALSE])


def _equal(column: str, value: pa.Scalar) -> Filter:
    return Compare(column, "=", value) if value.is_valid else IsNull(column)
