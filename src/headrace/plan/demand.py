"""What the consumers of a step need from it. Any rows that meet the demand give them the same answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from headrace.sql.logic import TRUE, leaves, map_leaves
from headrace.sql.predicates import AmongKeys, Atom, Opaque, Pair, Predicate, Test, slots_of
from headrace.sql.relations import Clause, Key
from headrace.sql.slots import Slot, Subject


@dataclass(frozen=True)
class Condition:
    """Rows for which `predicate` is not true are of no use."""

    predicate: Predicate
    clauses: tuple[Clause, ...]
    """What it was derived from."""
    loss: str | None = None
    """Why it lets more rows through than they do, if it does."""

    @property
    def slots(self) -> set[Slot]:
        return {slot for atom in leaves(self.predicate) for slot in slots_of(atom)}

    @property
    def is_join_keys(self) -> bool:
        return all(isinstance(atom, AmongKeys) for atom in leaves(self.predicate))


@dataclass(frozen=True)
class Demand:
    conditions: tuple[Condition, ...] = ()
    distinct: frozenset[Slot] | None = None
    """Set when repeats of a row are of no use. `limit` then counts the combinations of these slots."""
    limit: int | None = None
    """This many rows that meet the conditions are enough: the first by `order`, or any."""
    order: tuple[Key, ...] = ()

    def unlimited(self) -> Demand:
        return replace(self, limit=None, order=())


class Stops(dict[tuple[str, Clause], str]):
    """Why a clause did not reach a source, for `explain`."""

    def note(self, condition: Condition, reason: str, slots: Iterable[Slot] | None = None) -> None:
        if not condition.is_join_keys:
            for slot in condition.slots if slots is None else slots:
                for source in slot.sources:
                    for clause in condition.clauses:
                        self.setdefault((source, clause), reason)

    def stop_all(self, demand: Demand, reason: str) -> None:
        for condition in demand.conditions:
            self.note(condition, reason)

    def weaken(
        self, conditions: Iterable[Condition], change: Callable[[Atom], Predicate], among: frozenset[Slot] | None = None
    ) -> tuple[Condition, ...]:
        """Apply `change` to each atom. One that it makes Opaque becomes TRUE, which is sound as no NOT is above it.

        A condition of which nothing is left is noted, for the sources of its slots that are `among` those given.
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
                kept.append(Condition(predicate, condition.clauses, condition.loss or next(iter(reasons), None)))
            elif reasons:
                self.note(condition, reasons[0], condition.slots if among is None else condition.slots & among)
        return tuple(kept)


def moved(atom: Atom, move: Callable[[Slot], Slot | Opaque]) -> Predicate:
    """`atom` on other slots that hold the same values. It cannot follow into a computed one, a period apart."""
    targets = []
    for slot in slots_of(atom):
        if isinstance(target := move(slot), Opaque):
            return target
        targets.append(target)
    match atom:
        case Test():
            atom = replace(atom, subject=Subject.of(targets[0], atom.subject.period))
        case Pair():
            atom = replace(atom, left=targets[0], right=targets[1])
        case AmongKeys():
            atom = replace(atom, slot=targets[0])
    for slot in slots_of(atom):
        if slot.computed:
            return Opaque(f"'{slot.name}' is computed, and exists only after the read; filter on what it is made from")
    return atom


def carried(demand: Demand, move: Callable[[Slot], Slot | Opaque], stops: Stops) -> Demand:
    """`demand` in terms of other slots. The limit survives only if all that decides its rows does."""
    conditions = stops.weaken(demand.conditions, lambda atom: moved(atom, move))
    deciding = {slot: move(slot) for slot in (*(key.slot for key in demand.order), *(demand.distinct or ()))}
    plain = {slot: to for slot, to in deciding.items() if isinstance(to, Slot) and not to.computed}
    distinct = None if demand.distinct is None else frozenset(plain[s] for s in demand.distinct if s in plain)
    if len(plain) < len(deciding) or not is_whole(conditions, len(demand.conditions)):
        return Demand(conditions, distinct)
    return Demand(conditions, distinct, demand.limit, tuple(replace(k, slot=plain[k.slot]) for k in demand.order))


def is_whole(conditions: tuple[Condition, ...], expected: int) -> bool:
    return len(conditions) == expected and not any(condition.loss for condition in conditions)
