"""Finds the stored state of each incremental input of a sink, and refuses one that belongs to other data."""

import dataclasses
import secrets

import pyarrow as pa
from msgspec.structs import replace

from headrace.classes import dataclass
from headrace.contract import HasParts, Mode, Parts
from headrace.engines.duckdb.types import arrow_schema
from headrace.errors import Code, RunError
from headrace.plan.sinks import IncrementalInput, SinkPlan
from headrace.run.checkpoints import CheckpointStore
from headrace.run.compiling import CompiledProject
from headrace.run.session import Session
from headrace.run.watermarks.secret_filters import concealed, to_store
from headrace.sql.type_names import type_name
from headrace.state.arrow import kind_of
from headrace.state.checkpoint import StreamState
from headrace.state.marks import Kind

_NAMING = {"table", "schema_name"}


@dataclass(frozen=True)
class Position:
    """Where one incremental input of one sink stands."""

    session: Session
    sink: SinkPlan
    input: IncrementalInput
    schema: pa.Schema
    """Of the input."""
    stored: StreamState | None
    initial: StreamState
    """The state before a first run."""
    parts: Parts | None = None

    @property
    def source(self) -> str | None:
        """The source joint; None if the marks are taken from the sink's own rows."""
        return self.input.source.joint.name if self.input.source else None

    @property
    def can_go_on(self) -> bool:
        """Whether there is a mark, from the same table and columns."""
        return bool(self.stored and self.stored.floors is not None and _reads_the_same(self.stored, self.initial))

    def state(self) -> StreamState:
        """Return the state to go on from."""
        stored, initial = self.stored, self.initial
        if stored is None or stored.floors is None:
            return initial
        if not self.can_go_on:
            message = f"The mark of '{initial.sink}' was taken from {_described(stored)}; now it reads "
            hint = "Copy into another table, or rebuild this one with --full-refresh."
            if command := self._set_command():
                hint = f"Undo the change; or rebuild with --full-refresh; or start from a value: {command}."
            raise RunError(Code.OTHER_SOURCE, f"{message}{_described(initial)}.", hint)
        return replace(stored, sink=initial.sink, source=initial.source)

    def check_first_append(self, store: CheckpointStore) -> None:
        """Refuse a first load into a table with rows, unless the project's other sinks account for them."""
        if self.sink.write.mode != Mode.APPEND or store.afresh or not store.stored.has_rows or self.can_go_on:
            return
        unclaimed = store.unclaimed(self.session.labels, self.session.source_labels)
        if self.stored is None and store.states and not unclaimed:
            return
        message = f"'{self.initial.sink}' has rows, but no mark for {_described(self.initial)}, "
        message += "so a first load could add them again."
        if unclaimed:
            message += f" They were loaded as '{unclaimed[0].sink}', from {_described(unclaimed[0])}."
        first = f"Go on after a value with {command}" if (command := self._set_command()) else "Copy into another table"
        hint = f"{first}; or rebuild it with --full-refresh; or add every row with --allow-duplicates."
        raise RunError(Code.FILLED_SINK, message, hint)

    def _set_command(self) -> str | None:
        if (invocation := self.session.pipeline.invocation) is None:
            return None
        values = " ".join(f"{column}=VALUE" for column in self.initial.columns)
        return f"'headrace state set {self.initial.sink} {values}{invocation}'"


def find_positions(
    session: Session, project: CompiledProject, sink: str, store: CheckpointStore | None
) -> list[Position]:
    """Return the position of each input of a sink, except one whose columns only the rows can tell."""
    plan, found = project.sinks[sink], []
    for each in plan.increments:
        if each.basis:
            own = project.joints[sink].columns or ()
            schema = project.schemas[each.source.joint.name] if each.source else arrow_schema(own)
            found.append(find_position(session, plan, each, schema, store))
    return found


def find_position(
    session: Session, sink: SinkPlan, wanted: IncrementalInput, schema: pa.Schema, store: CheckpointStore | None
) -> Position:
    """Return the position of one input. A sink or source that was only renamed keeps its mark."""
    kinds: dict[str, Kind] = {}
    for field in map(schema.field, wanted.columns):
        if (kind := kind_of(field.type)) is None:
            message = f"The watermark column '{field.name}' has the type {type_name(field.type)}."
            raise RunError(Code.BAD_WATERMARK, message, "Use a column of timestamps, dates, numbers or text.")
        kinds[field.name] = kind
    label, variables, table = sink.joint.label, session.pipeline.variables, wanted.table
    if wanted.source and (wanted.source.joint.varied or wanted.source.joint.settings.written.keys() & _NAMING):
        table = concealed(table, variables)
    initial = StreamState(id=secrets.token_hex(4), sink=label, source=wanted.name, table=table, columns=kinds)
    source = session.storage.sources[wanted.source.joint.name] if wanted.source else None
    parts = source.parts() if isinstance(source, HasParts) else None
    if parts:
        initial = replace(initial, parts_by=parts.by)
        basis = {*wanted.basis}.difference(parts.described_in).union(wanted.columns, [parts.column])
        wanted = dataclasses.replace(wanted, basis=tuple(sorted(basis)))
    matches = []
    if store:
        matches = [state for state in store.states if (state.sink, state.source) == (label, wanted.name)][:1] or [
            state
            for state in store.unclaimed(session.labels, session.source_labels)
            if _reads_the_same(state, initial)
            and state.filters
            and state.filters[state.current].same_as(to_store(wanted.filters, variables))
        ]
    return Position(session, sink, wanted, schema, matches[0] if len(matches) == 1 else None, initial, parts)


def _reads_the_same(state: StreamState, other: StreamState) -> bool:
    is_same_table = (state.table, state.parts_by) == (other.table, other.parts_by)
    return is_same_table and list(state.columns.items()) == list(other.columns.items())


def _described(state: StreamState) -> str:
    columns = ", ".join(f"{name} ({kind})" for name, kind in state.columns.items())
    described = f"{columns} of '{state.table}'" if state.table else columns
    return f"{described} for each {state.parts_by}" if state.parts_by else described
