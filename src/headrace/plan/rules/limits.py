"""LIMIT and ORDER BY.

Law: `LIMIT n OFFSET m` needs m + n rows, and a later `LIMIT k` with nothing between needs only m + min(n, k).
Not so with a filter between: it chooses among the n rows, so it can neither go below nor shorten them.

    (SELECT * FROM t LIMIT 100) LIMIT 5              t: 5 rows
    (SELECT * FROM t LIMIT 100) WHERE a = 1 LIMIT 5  t: 100 rows, unfiltered
    (SELECT * FROM t ORDER BY a) LIMIT 5             t: the first 5 by a
"""

from dataclasses import replace

from headrace.plan.requirements import BlockedFilters, ScanRequirements
from headrace.sql.relations import Limit, Sort

_MOST_ROWS = 2**62


def through_limit(step: Limit, demand: ScanRequirements, stops: BlockedFilters) -> list[ScanRequirements]:
    stops.stop_all(demand, "a limit comes first, and the filter chooses among the rows that it kept")
    if step.count is None or step.count + step.offset > _MOST_ROWS:
        return [ScanRequirements()]
    takes_first_rows = demand.limit is not None and not (
        demand.conditions or demand.order or demand.distinct is not None
    )
    count = min(step.count, demand.limit) if takes_first_rows and demand.limit is not None else step.count
    return [ScanRequirements(limit=step.offset + count)]


def through_sort(step: Sort, demand: ScanRequirements, stops: BlockedFilters) -> list[ScanRequirements]:
    if demand.limit is None:
        return [demand]
    if demand.distinct is not None:
        return [demand.unlimited()]
    return [demand if demand.order else replace(demand, order=step.keys)]
