"""LIMIT and ORDER BY.

Law: `LIMIT n OFFSET m` needs m + n rows, and a later `LIMIT k` with nothing between needs only m + min(n, k).
Not so with a filter between: it chooses among the n rows, so it can neither go below nor shorten them.

    before: (FROM t LIMIT 100) LIMIT 5                after: 5 rows of t are read
    before: (FROM t LIMIT 100) WHERE a = 1 LIMIT 5    after: 100 rows, unfiltered
    before: (FROM t ORDER BY a) LIMIT 5               after: the first 5 by a
"""

from dataclasses import replace

from headrace.plan.requirements import BlockedFilters, ScanRequirements
from headrace.sql.relations import Limit, Sort

_MOST_ROWS = 2**62


def through_limit(step: Limit, required: ScanRequirements, blocked: BlockedFilters) -> list[ScanRequirements]:
    blocked.note_all(required.conditions, "a limit comes first, and the filter chooses among the rows that it kept")
    if step.count is None or step.count + step.offset > _MOST_ROWS:
        return [ScanRequirements()]
    takes_first_rows = not (required.conditions or required.order) and required.distinct is None
    count = min(step.count, required.limit) if takes_first_rows and required.limit is not None else step.count
    return [ScanRequirements(limit=step.offset + count)]


def through_sort(step: Sort, required: ScanRequirements, blocked: BlockedFilters) -> list[ScanRequirements]:
    if required.limit is None:
        return [required]
    if required.distinct is not None:
        return [ScanRequirements(required.conditions, required.distinct)]
    return [required if required.order else replace(required, order=step.keys)]
