"""What a mirror's SQL says about its changes: its key, and whether a range of keys can be computed on its own.

SELECT id AS nr, unnest(labels) FROM t WHERE ok       the rows of a range of `nr` come from that range of `id`
SELECT k, count(*) FROM t GROUP BY k                  they may come from any row
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest

from headrace.classes import dataclass
from headrace.errors import Code, ProjectError, located
from headrace.plan.compile import Compiled, CompiledJoint
from headrace.spec.model import CheckJoint, Mirror
from headrace.sql.column_refs import Origin
from headrace.sql.quoting import fold
from headrace.sql.relations import (
    Barrier,
    Clause,
    Distinct,
    Join,
    Limit,
    OpaqueNode,
    PlanStep,
    Read,
    SetOperation,
    Sort,
    TableScan,
    Where,
)
from headrace.sql.syntax import tokenize
from headrace.sql.vocabulary import BARE_FUNCTIONS, CLOCKS, TABLE_READERS, VOLATILE

DELETED_AT = "__deleted_at"

_UNSTEADY = (VOLATILE - {"error"}) | CLOCKS.keys() | TABLE_READERS | {"age", "ago", "getvariable"}
"""Functions that may give another value in the next run."""
_ROW_WISE_CHECKS = ("not_null", "accepted_values", "expression", "custom", "schema")
_BARRIERS = {"aggregate": "an aggregate", "window": "a window", "subquery": "a subquery"}


@dataclass(frozen=True)
class MirrorPlan:
    """A mirror's settings, and its key."""

    settings: Mirror
    keys: tuple[str, ...]
    origins: Mapping[str, Origin]
    """For those of `keys` that hold a column of a source unchanged, that column."""
    is_unique: bool
    """Whether the key is a source's primary key, and no step repeats a row."""

    @property
    def primary_key(self) -> tuple[str, ...]:
        """The key that a new table gets."""
        return self.keys if self.is_unique else ()


def plan_mirror(
    compiled: Compiled,
    sink: CompiledJoint,
    settings: Mirror,
    declared: tuple[str, ...],
    primary_keys: Mapping[str, tuple[str, ...]],
) -> MirrorPlan:
    """Find a mirror's key: the `declared` one, or else the primary key of the first source whose key reaches it."""
    origins = {name: ref.base for name, _, ref in sink.query.result.columns if ref.base}
    holders = {origin: name for name, origin in reversed(origins.items())}
    steps = list(_from_the_left(sink.query.result.step))
    wanted = (
        [Origin(step.source, column) for column in primary_keys.get(step.source, ())]
        for step in steps
        if isinstance(step, TableScan)
    )
    own = next((tuple(map(holders.__getitem__, key)) for key in wanted if key and holders.keys() >= set(key)), ())
    keys = own if not declared or set(declared) == set(own) else declared
    if settings.marks:
        _check_marking(compiled, sink, keys)
    is_unique = bool(own) and keys == own and all(map(_repeats_no_row, steps))
    return MirrorPlan(settings, keys, {key: origins[key] for key in keys if key in origins}, is_unique)


def _check_marking(compiled: Compiled, sink: CompiledJoint, keys: tuple[str, ...]) -> None:
    label, place = sink.joint.label, sink.joint.where("write_strategy")
    if not keys and compiled.knows_sources_of(sink.joint.name):
        message = f"on_delete: mark needs a unique key, and no primary key reaches '{label}'."
        raise ProjectError(Code.BAD_SETTING, message, "Name the key in 'key_columns'.", place)
    with located(place):
        check_mark_is_free(column.name for column in sink.columns or ())


def check_mark_is_free(names: Iterable[str]) -> None:
    """Raise if the rows have a column with the name of the mark."""
    if DELETED_AT in map(fold, names):
        message = f"The rows have a column '{DELETED_AT}', which on_delete: mark keeps for itself."
        raise ProjectError(Code.DUPLICATE_COLUMN, message, "Rename or drop it.")


def _from_the_left(top: PlanStep) -> Iterator[PlanStep]:
    """Yield a step and all below it, through the joints that it reads, in the order in which FROM names them."""
    pending, seen = [top], set()
    while pending:
        if (step := pending.pop()) not in seen:
            seen.add(step)
            yield step
            pending += [step.target.step] if isinstance(step, Read) else reversed(step.inputs)


def _repeats_no_row(step: PlanStep) -> bool:
    if isinstance(step, Barrier):
        return step.kind not in ("unnest", "aggregate")
    return isinstance(step, TableScan | Read | Where | Distinct | Sort | Limit)


def obstacle_to_ranges(joints: Sequence[CompiledJoint], columns: Collection[Origin]) -> str | None:
    """Say why `joints` could give other rows if they saw their source one range of `columns` at a time."""
    for joint in joints:
        declared = joint.joint
        if isinstance(declared, CheckJoint) and (declared.kind not in _ROW_WISE_CHECKS or _combines(joint, ())):
            return f"the check {declared.title} on '{declared.label}' needs all rows"
        if joint.sql is None:
            return f"'{declared.label}' is Python"
        if step := _combines(joint, columns, collates=any(other.collates for other in joints)):
            return f"'{declared.label}' has {step}"
    return "it reads several sources" if sum(bool(joint.source) for joint in joints) != 1 else None


def _combines(joint: CompiledJoint, columns: Collection[Origin], *, collates: bool = False) -> str | None:
    """Name a step of a joint that looks at rows of different keys together."""
    read = {step.target for step in joint.query.reads()}
    if not read.issuperset(joint.query.relations[:-1]):
        return "a subquery"
    for step in joint.query.steps():
        match step:
            case Join(_, right, "inner" | "left") if not any(isinstance(s, Read) for s in _from_the_left(right)):
                continue  # As in FROM t, unnest(t.labels).
            case Join():
                return "a join"
            case SetOperation():
                return "a union"
            case Limit():
                return "a limit"
            case OpaqueNode(reason=reason):
                return f"SQL that is not traced ({reason})"
            case Barrier(kind=kind) if kind in _BARRIERS:
                return _BARRIERS[kind]
            case Barrier(_, keys, "deduplication"):
                groups = {key.ref.base for key in keys or () if not key.period}
            case Distinct(_, refs):
                groups = {ref.base for ref in refs}
            case _:
                continue
        if collates or not columns or not groups.issuperset(columns):
            return "a deduplication"
    return None


def obstacle_to_reuse(joints: Sequence[CompiledJoint], settled: Collection[Clause] = ()) -> str | None:
    """Say why `joints` could give other rows for the same input. The `settled` clauses do not run locally."""
    calls: Counter[str] = Counter()
    callers: dict[str, str] = {}
    for joint in joints:
        if joint.sql is None:
            return f"'{joint.joint.label}' is Python"
        for call in _unsteady_calls(joint.sql):
            calls[call] += 1
            callers[call] = joint.joint.label
    calls -= Counter(call for clause in settled for call in _unsteady_calls(clause.sql))
    if not calls:
        return None
    return f"'{callers[min(calls)]}' computes {min(calls)} locally, which may give another value in each run"


def _unsteady_calls(sql: str) -> Iterator[str]:
    tokens = tokenize(sql)
    for token, following in zip_longest(tokens, tokens[1:]):
        ahead = following.word if following else ""
        if token.word in _UNSTEADY and ahead == "(":
            yield f"{token.word}()"
        elif token.kind == "word" and BARE_FUNCTIONS.get(token.word) in _UNSTEADY:
            yield token.word
        elif token.kind == "word" and (token.word == "tablesample" or (token.word, ahead) == ("using", "sample")):
            yield "a sample"
