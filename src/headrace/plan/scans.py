"""Plans the reads: what each connector is asked for, and what is left to the engine."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import field, replace

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Pushdown, ScanPlan, ScanRequest, SortKey, Verdict, Window, is_hidden
from headrace.contract.engine import Binder
from headrace.filters import FALSE, TRUE, Filter, all_of, any_of
from headrace.plan.binding import Bound, JoinKeys, bind
from headrace.plan.coercion import is_listable
from headrace.plan.pushdown import PushdownResult
from headrace.plan.requirements import PushedPredicate, ScanRequirements
from headrace.plan.sources import ResolvedSource
from headrace.sql.column_refs import Origin, closure
from headrace.sql.filtered_inputs import FilteredOrigin, table_of
from headrace.sql.predicates import DynamicFilter
from headrace.sql.relations import Clause

_OFF = Verdict(Pushdown.RESIDUAL, "pushdown is turned off")
_AFTER_THE_MARK = Verdict(
    Pushdown.RESIDUAL, "the rows that it drops must still move the mark; as the source's own filter, it is pushed"
)
_BESIDE_THE_MARK = Verdict(Pushdown.SUPERSET, "the newest rows are read as well, whatever it says, for the mark")
_SKIPPING = "skip the files and row groups that hold none of them"


@dataclass(frozen=True)
class IncrementalScan:
    """What the read of an incremental source needs besides what its consumers ask for."""

    window: Window | None = None
    columns: frozenset[str] = frozenset()
    always: Filter = TRUE
    """These rows are read whatever the filters downstream say."""
    narrowing: Filter = TRUE
    """No other rows are of use."""
    probes: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class PlannedScan:
    """A connector's plan for one read, and what it leaves to the engine."""

    plan: ScanPlan
    verdicts: Mapping[Clause, Verdict]
    """For each clause, of the source or downstream, that concerns this source."""
    local: tuple[Clause, ...]
    """The parts of the source's own filter that the engine applies."""
    implied: Filter = TRUE
    """What downstream filters imply and the storage does not settle. Applied at once, it keeps a table small."""


@dataclass(frozen=True)
class ScanPlanner:
    """Plans the read of one source, by asking its connector. A `pushed` of None turns pushdown off."""

    source: ResolvedSource
    schema: pa.Schema
    ask: Callable[[ScanRequest], ScanPlan]
    binder: Binder
    pushed: PushdownResult | None
    incremental: IncrementalScan | None = None
    takes_join_keys: bool = True
    """If not, the keys that it is given serve only to skip parts of the table."""
    _verdicts: dict[Filter, Verdict] = field(default_factory=dict)

    @property
    def _required(self) -> ScanRequirements:
        if self.pushed is None:
            return ScanRequirements()
        found = self.pushed.requirements.get(self.source.joint.name, ScanRequirements(limit=0))
        return ScanRequirements(tuple(c for c in found.conditions if not c.is_join_keys)) if self.incremental else found

    def dynamic_filters(self) -> list[DynamicFilter]:
        """The tests of this source's columns against join keys that could serve this read."""
        atoms = dict.fromkeys(atom for condition in self._required.conditions for atom in condition.dynamic_filters)
        return [atom for atom in atoms if is_listable(self.schema.field(atom.ref.name).type) and not self.incremental]

    def without_repeats(self, origins: Collection[Origin]) -> list[Origin]:
        """Return `origins`, less those that add nothing to the keys of a filtered input among them."""
        implied = {
            DynamicFilter(atom.ref, wider)
            for atom in (condition.predicate for condition in self._required.conditions)
            if isinstance(atom, DynamicFilter) and isinstance(atom.keys, FilteredOrigin) and atom.keys in origins
            for wider in atom.keys.within
        }
        needed = {atom.keys for atom in self.dynamic_filters() if atom not in implied}
        return [origin for origin in origins if origin in needed]

    def plan(self, keys: Mapping[Origin, JoinKeys] | None = None) -> PlannedScan:
        source, required = self.source, self._required
        native = source.joint.native_filter.sql if source.joint.native_filter else None
        incremental = self.incremental or IncrementalScan(always=FALSE)
        request = ScanRequest((), native_filter=native, window=incremental.window, probes=incremental.probes)
        extra = {ref for ref in source.base if ref.name in incremental.columns}
        if self.pushed is None:
            named = closure([*(ref for _, ref in source.outputs), *source.declared, *extra])
            columns = tuple(s.name for s in source.base if s in named or not is_hidden(self.schema.field(s.name)))
            plan = self.ask(replace(request, columns=columns))
            return PlannedScan(plan, dict.fromkeys(source.clauses, _OFF), source.clauses)

        keys = keys or {}
        sent = keys if self.takes_join_keys else {}
        bound = [(c, bind(c.predicate, self.schema, self.binder, sent)) for c in required.conditions]
        bound = [
            (c, b if self._is_own(c) else replace(b, filter=any_of([b.filter, incremental.always]))) for c, b in bound
        ]
        offered = dict.fromkeys([*(found.filter for _, found in bound), incremental.narrowing])
        filters = tuple(found for found in offered if found != TRUE)
        if fresh := tuple(found for found in filters if found not in self._verdicts):
            self._verdicts.update(zip(fresh, self.ask(replace(request, filters=fresh)).verdicts, strict=True))
        skipping = {} if self.takes_join_keys else self._with_keys(keys)
        answers = [(condition, _by_keys(condition, keys, _SKIPPING)) for condition in skipping]
        answers += [(condition, self._verdict(condition, found, keys)) for condition, found in bound]
        verdicts = self._by_clause(answers)

        local = tuple(clause for clause in source.clauses if verdicts[clause].pushdown != Pushdown.EXACT)
        live = self.pushed.live.get(source.joint.name, set()) | extra | closure(clause.value for clause in local)
        needed = [ref for ref in source.base if ref in live]
        request = replace(request, columns=tuple(ref.name for ref in needed), filters=filters)
        request = replace(request, join_keys=all_of(skipping.values()))
        is_settled = not local and all(verdict.pushdown == Pushdown.EXACT for _, verdict in answers)
        if required.distinct is not None and needed:
            request = replace(request, distinct=True)
        if required.limit is not None and is_settled and required.distinct in (None, frozenset(needed)):
            order = tuple(SortKey(key.ref.name, key.descending, key.nulls_first) for key in required.order)
            request = replace(request, limit=required.limit, order=order)
        implied = all_of(
            found.filter
            for condition, found in bound
            if found.filter != TRUE
            and self._verdicts[found.filter].pushdown != Pushdown.EXACT
            and not (condition.is_join_keys or self._is_own(condition))
            and condition.refs <= live
        )
        return PlannedScan(self.ask(request), verdicts, local, implied)

    def _with_keys(self, keys: Mapping[Origin, JoinKeys]) -> dict[PushedPredicate, Filter]:
        """Return the filter of each condition that some of `keys` take part in, unless every row passes it."""
        conditions = (c for c in self._required.conditions if any(atom.keys in keys for atom in c.dynamic_filters))
        found = {c: bind(c.predicate, self.schema, self.binder, keys).filter for c in conditions}
        return {condition: tree for condition, tree in found.items() if tree != TRUE}

    def _is_own(self, condition: PushedPredicate) -> bool:
        return condition.clauses[0] in self.source.clauses

    def _verdict(self, condition: PushedPredicate, found: Bound, keys: Collection[Origin]) -> Verdict:
        loss = found.loss or condition.loss
        is_held_back = self.incremental is not None and not self._is_own(condition)
        if is_held_back and self.incremental and self.incremental.always == TRUE:
            return _AFTER_THE_MARK
        if found.filter == TRUE:
            return Verdict(Pushdown.RESIDUAL, loss or "every row passes it")
        verdict = self._verdicts[found.filter]
        if verdict.pushdown != Pushdown.RESIDUAL and condition.is_join_keys:
            return _by_keys(condition, keys, "filter this read")
        if verdict.pushdown != Pushdown.RESIDUAL and is_held_back:
            return _BESIDE_THE_MARK
        if verdict.pushdown == Pushdown.EXACT and loss:
            return Verdict(Pushdown.SUPERSET, f"a wider filter is sent: {loss}")
        return verdict

    def _by_clause(self, answers: list[tuple[PushedPredicate, Verdict]]) -> dict[Clause, Verdict]:
        """Return the verdict on each clause. One that arrived in several forms gets that of the best."""
        assert self.pushed is not None
        ranks = list(Pushdown)
        arrived: dict[Clause, Verdict] = {}
        for condition, verdict in answers:
            if not (condition.is_join_keys and verdict.pushdown == Pushdown.RESIDUAL):
                for clause in condition.clauses:
                    best = arrived.setdefault(clause, verdict)
                    arrived[clause] = min(best, verdict, key=lambda found: ranks.index(found.pushdown))
        reasons = self.pushed.blocked.get(self.source.joint.name, {})
        stopped = {clause: Verdict(Pushdown.RESIDUAL, reason) for clause, reason in reasons.items()}
        own = dict.fromkeys(self.source.clauses, Verdict(Pushdown.RESIDUAL, "it names no column of the table"))
        found = own | stopped | arrived
        order = sorted(found, key=lambda c: (c not in own, c.place.file or "", c.place.line or 0))
        return {clause: found[clause] for clause in order}


def _by_keys(condition: PushedPredicate, given: Collection[Origin], effect: str) -> Verdict:
    """Return the verdict on a condition that reaches the storage as join keys."""
    origins = [atom.keys for atom in condition.dynamic_filters if atom.keys in given]
    names = " and ".join(sorted({f"'{table_of(origin)}'" for origin in origins}))
    places = " and ".join(sorted({str(origin.place) for origin in origins if isinstance(origin, FilteredOrigin)}))
    filtered = f" and filtered by the subquery at {places}" if places else ""
    return Verdict(Pushdown.SUPERSET, f"{names} is read first{filtered}, and its keys {effect}")
