"""What the consumers of a step need from it. Any rows that meet the requirements give them the same answer."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from headrace.classes import dataclass
from headrace.sql.column_refs import ColumnRef, Subject
from headrace.sql.logic import TRUE, leaves, map_leaves
from headrace.sql.predicates import Atom, DynamicFilter, Opaque, Pair, Predicate, Test, refs_of
from headrace.sql.relations import Clause, OrderKey


@dataclass(frozen=True)
class PushedPredicate:
    """A predicate that each useful row meets, and the clauses that it was derived from."""

    predicate: Predicate
    clauses: tuple[Clause, ...]
    loss: str | None = None
    """Why it lets more rows through than they do, if it does."""

    @property
    def refs(self) -> set[ColumnRef]:
        return {ref for atom in leaves(self.predicate) for ref in refs_of(atom)}

    @property
    def dynamic_filters(self) -> list[DynamicFilter]:
        return [atom for atom in leaves(self.predicate) if isinstance(atom, DynamicFilter)]

    @property
    def is_join_keys(self) -> bool:
        return all(isinstance(atom, DynamicFilter) for atom in leaves(self.predicate))


Conditions = tuple[PushedPredicate, ...]
Move = Callable[[ColumnRef], ColumnRef | Opaque]


@dataclass(frozen=True)
class ScanRequirements:
    """The rows that consumers need: those that meet the conditions, perhaps distinct, limited and ordered."""

    conditions: Conditions = ()
    distinct: frozenset[ColumnRef] | None = None
    """Set when repeats of a row are of no use. `limit` then counts the combinations of these columns."""
    limit: int | None = None
    """This many rows that meet the conditions are enough: the first by `order`, or any."""
    order: tuple[OrderKey, ...] = ()


class BlockedFilters(dict[str, dict[Clause, str]]):
    """By source, the clauses that did not reach it and why, for `explain`."""

    def note(self, condition: PushedPredicate, reason: str, refs: Iterable[ColumnRef] | None = None) -> None:
        if not condition.is_join_keys:
            for ref in condition.refs if refs is None else refs:
                for source in ref.sources:
                    for clause in condition.clauses:
                        self.setdefault(source, {}).setdefault(clause, reason)

    def note_all(self, conditions: Iterable[PushedPredicate], reason: str) -> None:
        for condition in conditions:
            self.note(condition, reason)

    def weaken(
        self, conditions: Conditions, change: Callable[[Atom], Predicate], among: frozenset[ColumnRef] | None = None
    ) -> Conditions:
        """Apply `change` to each atom. One that it makes Opaque becomes TRUE, which is sound as no NOT is above it.

        A condition of which nothing is left is noted, for the sources of its columns that are `among` those given.
        """
        kept = []
        for condition in conditions:
            reasons: list[str] = []

            def weakened(atom: Atom, reasons: list[str] = reasons) -> Predicate:
                if isinstance(changed := change(atom), Opaque):
                    reasons.append(changed.reason)
                    return TRUE
                return changed

            predicate = map_leaves(condition.predicate, weakened)
            if predicate != TRUE:
                kept.append(PushedPredicate(predicate, condition.clauses, condition.loss or next(iter(reasons), None)))
            elif reasons:
                self.note(condition, reasons[0], condition.refs if among is None else condition.refs & among)
        return tuple(kept)


def moved(atom: Atom, move: Move) -> Predicate:
    """Return `atom` on other columns that hold the same values. The only computed one it can follow is a period."""
    targets = []
    for ref in refs_of(atom):
        if isinstance(target := move(ref), Opaque):
            return target
        targets.append(target)
    match atom:
        case Test():
            atom = replace(atom, subject=Subject.of(targets[0], atom.subject.period))
        case Pair():
            atom = replace(atom, left=targets[0], right=targets[1])
        case DynamicFilter():
            atom = replace(atom, ref=targets[0])
    for ref in refs_of(atom):
        if ref.computed:
            return Opaque(f"'{ref.name}' is computed, and exists only after the read; filter on what it is made from")
    return atom


def carried(required: ScanRequirements, move: Move, blocked: BlockedFilters) -> ScanRequirements:
    """Return `required` in terms of other columns. The limit survives only if all that decides its rows does."""
    conditions = blocked.weaken(required.conditions, lambda atom: moved(atom, move))
    deciding = {ref: move(ref) for ref in (*(key.ref for key in required.order), *(required.distinct or ()))}
    plain = {ref: to for ref, to in deciding.items() if isinstance(to, ColumnRef) and not to.computed}
    distinct = None if required.distinct is None else frozenset(plain[r] for r in required.distinct if r in plain)
    if len(plain) < len(deciding) or not is_whole(conditions, len(required.conditions)):
        return ScanRequirements(conditions, distinct)
    order = tuple(replace(key, ref=plain[key.ref]) for key in required.order)
    return ScanRequirements(conditions, distinct, required.limit, order)


def joined(conditions: list[PushedPredicate]) -> PushedPredicate:
    """Return the first condition, with the clauses of all."""
    clauses = tuple(dict.fromkeys(clause for condition in conditions for clause in condition.clauses))
    return PushedPredicate(conditions[0].predicate, clauses, next(filter(None, (c.loss for c in conditions)), None))


def is_whole(conditions: Conditions, expected: int) -> bool:
    return len(conditions) == expected and not any(condition.loss for condition in conditions)
