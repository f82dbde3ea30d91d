"""Aggregates, windows, deduplication and DISTINCT.

Law: a filter on the keys of the groups removes whole groups, so it may come before the grouping.
Not so on any other column: the latest row of a key is chosen first, and only then filtered. ROLLUP has no key, as
its totals span the groups; nor has anything volatile.

    before: (SELECT k, sum(v) AS s FROM t GROUP BY k) WHERE k = 1 AND s > 9
    after:  t is read with k = 1
"""

from dataclasses import replace

from headrace.plan.requirements import BlockedFilters, ScanRequirements
from headrace.sql.column_refs import Subject
from headrace.sql.predicates import Atom, Opaque, Predicate, Test, refs_of
from headrace.sql.relations import Barrier, Distinct


def through_barrier(step: Barrier, required: ScanRequirements, blocked: BlockedFilters) -> list[ScanRequirements]:
    def on_keys(atom: Atom) -> Predicate:
        if step.keys is None or (isinstance(atom, Test) and atom.subject in step.keys):
            return atom
        for ref in refs_of(atom):
            if step.kind == "volatile expression":
                return Opaque("a volatile expression comes first; filter before it")
            if Subject(ref) not in step.keys:
                return Opaque(f"the {step.kind} comes first, and '{ref.name}' is not one of its keys")
        return atom

    if step.kind == "volatile expression" and not required.conditions and required.distinct is None:
        return [required]
    return [ScanRequirements(blocked.weaken(required.conditions, on_keys))]


def through_distinct(step: Distinct, required: ScanRequirements, blocked: BlockedFilters) -> list[ScanRequirements]:
    counts_these_rows = required.distinct in (None, step.columns)
    return [replace(required if counts_these_rows else ScanRequirements(required.conditions), distinct=step.columns)]
