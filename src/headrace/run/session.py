"""One command's view of a project: its joints linked, connected and compiled, under one clock."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self, cast

import pyarrow as pa

from headrace.engines.duckdb.binder import DuckDBBinder
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, RunError, suggest, warning
from headrace.plan.compile import Compiled, compile_joints
from headrace.plan.graph import Graph, link
from headrace.plan.sinks import SinkPlan, plan_sinks
from headrace.plan.sources import ResolvedSource
from headrace.run.control import Control
from headrace.run.ignored import ignored_options
from headrace.run.storage import choose_engine, connect_storage
from headrace.spec.model import CheckJoint, Pipeline, SinkJoint, SourceJoint
from headrace.sql.quoting import fold
from headrace.sql.selection import SELF


class Session:
    def __init__(
        self, pipeline: Pipeline, control: Control, engine: str | None = None, memory_limit: str | None = None
    ) -> None:
        self.control = control
        self.now = datetime.now(UTC)
        self.diagnostics = Diagnostics(pipeline.diagnostics)
        self.graph = link(pipeline)
        self.diagnostics += self.graph.diagnostics
        self.pipeline = pipeline = _with_incremental_writes(pipeline, self.graph)
        self.chosen_engine = chosen = choose_engine(pipeline, engine, self.diagnostics)
        self.storage = connect_storage(pipeline, chosen, self.diagnostics)
        self.labels = {joint.label for joint in pipeline.joints.values()} | pipeline.broken | pipeline.groups.keys()
        self._database = Database(self.now, memory_limit or chosen.options.get("memory_limit"))
        # Spark must be able to drop each column that the binder calls unused, and has other ways to simplify a query.
        self.binder = DuckDBBinder(Database(self.now, only_prunes=True) if chosen.type == "spark" else self._database)
        self.obstacles: dict[str, tuple[Diagnostic, ...]] = {}
        """Why a source cannot be read, as of the last `compile`."""
        self.deliveries: dict[str, SinkPlan] = {}
        self.read_from: dict[str, str] = {}
        """The revision of each track from which a source was read before it was compiled."""
        self._checks = [joint for joint in pipeline.joints.values() if isinstance(joint, CheckJoint)]
        self._scratch: DuckDBEngine | None = None
        self._scratches = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop_scratch()
        self.binder.close()

    def engine(self) -> DuckDBEngine:
        return DuckDBEngine(self._database)

    def scratch(self) -> DuckDBEngine:
        """An engine for bookkeeping. It spills early, so that a million ties take no more memory than ten."""
        if self._scratch is None:
            self._scratch = self._scratches.enter_context(DuckDBEngine(Database(self.now, "200MB", threads=1)))
            self._scratches.enter_context(self.control.stopping(self._scratch.interrupt))
        return self._scratch

    def drop_scratch(self) -> None:
        self._scratch = None
        self._scratches.close()

    def compile(self, targets: Iterable[str], *, sample: bool, ahead: Iterable[str] = ()) -> Compiled:
        """Compile `targets` and all that they read. Sources in `ahead` are not looked at, as they may not exist yet."""
        names = self.graph.ancestry(targets)
        schemas: dict[str, pa.Schema] = {}
        for name in (name for name in names if name in self.storage.sources and name not in ahead):
            self.control.check()
            self.obstacles.pop(name, None)
            place = self.pipeline.joints[name].place
            with self.diagnostics.collect(place):
                try:
                    schemas[name] = self.storage.sources[name].schema(sample=sample)
                except RunError as error:
                    self.obstacles[name] = tuple(found.at(place) for found in error.diagnostics)
        return self.compile_with(names, schemas)

    def compile_with(self, names: list[str], schemas: dict[str, pa.Schema]) -> Compiled:
        """Compile `names`, which are in the graph's order, without looking at their sources."""
        dialects = {name: source.dialect for name, source in self.storage.sources.items()}
        compiled = compile_joints(self.pipeline, self.graph, names, schemas, dialects, self.binder)
        self.deliveries |= plan_sinks(compiled, dialects)
        if self.chosen_engine.type == "spark":
            from headrace.spark.placement import check_for_spark

            check_for_spark(self, compiled)
        for name, joint in compiled.joints.items():
            if joint.source and name in schemas and self.storage.sources[name].reads_ahead:
                compiled.diagnostics.extend(_clocks_that_are_fields(joint.source))
            if joint.obstacles:
                self.obstacles[name] = tuple(found.as_error() for found in joint.obstacles)
        problems = [*ignored_options(self.pipeline, self.storage), *compiled.diagnostics]
        self.diagnostics += (found for found in problems if found not in self.diagnostics)
        return compiled

    def warn_of_obstacles(self) -> None:
        for name, obstacles in self.obstacles.items():
            for found in (found for found in obstacles if found.as_warning() not in self.diagnostics):
                message = f"The types of '{self.pipeline.joints[name].label}' are unknown: {found.message}"
                self.diagnostics.append(warning(Code.UNKNOWN_TYPES, message, found.hint, found.place))

    def obstacles_to(self, targets: Iterable[str]) -> list[Diagnostic]:
        return [found for name in self.graph.ancestry(targets) for found in self.obstacles.get(name, ())]

    def compile_to_read(self, targets: Sequence[str]) -> Compiled:
        """For a command that reads every target or none."""
        compiled = self.compile(targets, sample=False)
        self.diagnostics.raise_errors()
        if obstacles := self.obstacles_to(targets):
            raise RunError.of([*self.warnings(), *obstacles])
        return compiled

    def warnings(self) -> list[Diagnostic]:
        """Those that are not about to be repeated as errors."""
        errors = {found for obstacles in self.obstacles.values() for found in obstacles}
        return [found for found in self.diagnostics if found.as_error() not in errors]

    def named(self, names: Sequence[str]) -> list[str]:
        """The joints that NAME arguments stand for."""
        pipeline = self.pipeline
        known = {name: (name,) for name in pipeline.names} | dict(pipeline.groups)
        found: list[str] = []
        for name in names:
            matches = known.get(name) or next((to for key, to in known.items() if fold(key) == fold(name)), None)
            if matches is None and name not in pipeline.broken:
                message = f"There is no joint, dataflow or stage '{name}'."
                raise ProjectError.of([*self.diagnostics, Diagnostic(Code.UNKNOWN_NAME, message, suggest(name, known))])
            found += matches or ()
        return list(dict.fromkeys(found))

    def sinks(self, names: Sequence[str]) -> list[str]:
        """The sinks that NAME arguments lead to; without arguments, all."""
        joints = self.pipeline.joints
        chosen = self.named(names) if names else list(joints)
        reached = {*chosen, *self.graph.descendants(name for name in chosen if not isinstance(joints[name], SinkJoint))}
        return [name for name, joint in joints.items() if name in reached and isinstance(joint, SinkJoint)]

    def incremental_sinks(self, names: Sequence[str]) -> list[str]:
        sinks = [name for name in self.sinks(names) if cast("SinkJoint", self.pipeline.joints[name]).write.incremental]
        self.diagnostics.raise_errors()
        if names and not sinks:
            message = f"{', '.join(names)} leads to no sink with an incremental input."
            raise ProjectError(Code.USAGE, message, "Give the source 'watermark_columns'.")
        return sinks

    def checks_on(self, names: Iterable[str]) -> list[str]:
        """The checks of these joints, and of all that they read."""
        subjects = set(self.graph.ancestry(names)) if self._checks else ()
        return [check.name for check in self._checks if check.subject in subjects]

    def ends(self, names: Sequence[str]) -> list[str]:
        """What a run of NAME arguments would deliver: its sinks, and the joints that lead to none."""
        sinks = self.sinks(names)
        served = set(self.graph.ancestry(sinks))
        if names:
            return sinks + [name for name in self.named(names) if name not in served]
        checks = {check.name for check in self._checks}
        read = {other for name, upstream in self.graph.upstream.items() if name not in checks for other in upstream}
        loose = (name for name in self.graph.upstream if name not in read and name not in checks)
        return sinks + [name for name in loose if served.isdisjoint(self.graph.ancestry([name]))]


def _clocks_that_are_fields(source: ResolvedSource) -> Iterator[Diagnostic]:
    """A source with no schema is asked for rows before its fields are known, with `current_date` as the clock."""
    for word, place in source.columns_named_as_functions():
        message = f"In the filter of '{source.joint.label}', {word} may mean the clock, or the field of that name."
        hint = f"Write {SELF}.{word} for the field, and today() or now() for the clock."
        yield Diagnostic(Code.SOURCE_BAD_FILTER, message, hint).at(place)


def _with_incremental_writes(pipeline: Pipeline, graph: Graph) -> Pipeline:
    """Tells each sink whether its commits will carry a checkpoint."""
    joints = dict(pipeline.joints)
    marked = [name for name, joint in joints.items() if isinstance(joint, SourceJoint | SinkJoint) and joint.watermark]
    fed = set(graph.descendants(name for name in marked if isinstance(joints[name], SourceJoint)))
    for name, joint in joints.items():
        if isinstance(joint, SinkJoint) and (name in fed or joint.watermark):
            joints[name] = replace(joint, write=replace(joint.write, incremental=True))
    return replace(pipeline, joints=joints)
