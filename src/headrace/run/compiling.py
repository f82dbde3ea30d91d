"""Compiles joints against the schemas that their sources have now."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import partial
from typing import cast

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import AssumesTypes, DescribesTogether, Source
from headrace.errors import Code, Diagnostic, Diagnostics, HeadraceError, ProjectError, RunError, has_errors, located
from headrace.plan.compile import Compiled, check_names, compile_joints
from headrace.plan.sinks import SinkPlan, plan_sinks
from headrace.plan.sources import ResolvedSource
from headrace.run.execution import execution_class
from headrace.run.file_filters import filter_files
from headrace.run.scheduler import Scheduler
from headrace.run.session import Session
from headrace.run.storage import ignored_options
from headrace.spec.model import Pipeline, SourceJoint
from headrace.sql.selection import SELF


@dataclass(frozen=True)
class CompiledProject(Compiled):
    """Compiled joints, with the plan of each sink."""

    sinks: Mapping[str, SinkPlan] = field(default_factory=dict)
    obstacles: Mapping[str, tuple[Diagnostic, ...]] = field(default_factory=dict)
    """By joint, the errors that keep it from running, such as a server that is down. The project is still valid."""
    inferred_from: Mapping[str, str] = field(default_factory=dict)
    """The revision of each stream state, by its id, from whose mark a source was read to infer its schema."""
    described: Mapping[str, pa.Schema | HeadraceError] = field(default_factory=dict)
    """What each source answered when it was asked for its schema."""
    assumed: frozenset[str] = frozenset()
    """The sources whose types come from a sample, and have yet to be settled."""

    def obstacles_to(self, targets: Iterable[str]) -> list[Diagnostic]:
        return [found for name in self.graph.ancestry(targets) for found in self.obstacles.get(name, ())]

    def warnings(self) -> list[Diagnostic]:
        """Return the diagnostics, less the warnings that a run repeats as errors."""
        errors = {found for obstacles in self.obstacles.values() for found in obstacles}
        return [found for found in self.diagnostics if found.as_error() not in errors]


def compile_project(
    session: Session,
    targets: Iterable[str],
    *,
    sample: bool = False,
    unread: Container[str] = (),
    in_job: bool = False,
    assume: Mapping[str, AssumesTypes] = {},
) -> CompiledProject:
    """Compile `targets` and all that they read. The sources in `unread` are not looked at, and have unknown types.

    Those in `assume` may take their types from a sample, unless the project then has an error.
    """
    names, storage = session.graph.ancestry(targets), session.storage
    sources = [name for name in names if name in storage.sources and name not in unread]
    if not in_job:
        _describe_together(session, sources)
    # A job has its connections already, and must not wait for more.
    scheduler = Scheduler(1, {}) if in_job else session.scheduler
    tasks = [session.task(partial(_schema, session, name, sample, assume.get(name)), [name]) for name in sources]
    project = _from_answers(session, names, dict(zip(sources, scheduler.run(tasks), strict=True)))
    assumed = [name for name, source in assume.items() if source.has_assumed_types()]
    if assumed and has_errors(project.diagnostics):
        return with_settled_types(session, project, assumed, names)
    return replace(project, assumed=frozenset(assumed))


def with_settled_types(
    session: Session, project: CompiledProject, sources: Iterable[str], targets: Iterable[str]
) -> CompiledProject:
    """Compile `targets` anew, with the types that all values of these sources show."""
    return with_answers(
        session, project, {name: _schema(session, name, False, None, None) for name in sources}, targets
    )


def with_answers(
    session: Session, project: CompiledProject, answers: Mapping[str, pa.Schema | HeadraceError], targets: Iterable[str]
) -> CompiledProject:
    """Compile `targets` anew, as if some sources had given these answers when they were asked for their schemas."""
    again = _from_answers(session, session.graph.ancestry(targets), {**project.described, **answers})
    return replace(again, inferred_from=project.inferred_from)


def _from_answers(
    session: Session, names: list[str], answers: Mapping[str, pa.Schema | HeadraceError]
) -> CompiledProject:
    schemas, obstacles, problems = {}, {}, Diagnostics(session.diagnostics)
    for name in filter(answers.__contains__, names):
        answer = answers[name]
        if isinstance(answer, ProjectError) and not session.pipeline.joints[name].is_replicated:
            problems += answer.diagnostics
        elif isinstance(answer, HeadraceError):
            obstacles[name] = answer.diagnostics
        else:
            schemas[name] = answer
    project = _compile(session, names, schemas)
    problems += (*ignored_options(session.pipeline, session.storage), *project.diagnostics)
    obstacles.update(project.obstacles)
    return replace(project, diagnostics=Diagnostics(dict.fromkeys(problems)), obstacles=obstacles, described=answers)


def compile_to_read(session: Session, targets: Sequence[str]) -> CompiledProject:
    """Compile for a command that reads every target or none."""
    project = compile_project(session, targets)
    project.diagnostics.raise_errors()
    if obstacles := project.obstacles_to(targets):
        raise RunError.of([*project.warnings(), *obstacles])
    return project


def with_schemas(
    session: Session, project: CompiledProject, schemas: Mapping[str, pa.Schema], targets: Iterable[str]
) -> CompiledProject:
    """Compile `targets` again, with other schemas for some sources. New diagnostics follow the old ones."""
    if not schemas:
        return project
    again = _compile(session, project.graph.ancestry(targets), {**project.schemas, **schemas})
    again.diagnostics.raise_errors()
    news = (found for found in again.diagnostics if found not in project.diagnostics)
    return replace(
        project,
        joints=project.joints | again.joints,
        schemas=again.schemas,
        sinks={**project.sinks, **again.sinks},
        diagnostics=Diagnostics([*project.diagnostics, *news]),
    )


def _describe_together(session: Session, names: Iterable[str]) -> None:
    """Have the sources of one catalog looked up at once, where it can do that."""
    storage, groups = session.storage, dict[str, list[Source]]()
    for name in names:
        joint = cast("SourceJoint", session.pipeline.joints[name])
        groups.setdefault(storage.kin(joint), []).append(storage.sources[name])
    for sources in groups.values():
        if len(sources) > 1 and isinstance(sources[0], DescribesTogether):
            # Each then meets the error itself, and reports it at its own place.
            with suppress(RunError):
                sources[0].describe_together(sources)


def _schema(
    session: Session, name: str, sample: bool, assuming: AssumesTypes | None, _: object
) -> pa.Schema | HeadraceError:
    session.control.check()
    try:
        with located(session.pipeline.joints[name].place):
            filter_files(session, name)
            schema = assuming.assume_types() if assuming else session.storage.sources[name].schema(sample=sample)
            check_names(session.pipeline.joints[name], schema)
            _check_secrets(session.pipeline, name, schema)
            return schema
    except (ProjectError, RunError) as error:
        return error


def _check_secrets(pipeline: Pipeline, source: str, schema: pa.Schema) -> None:
    """Refuse a column that a database has named after its expression, with a secret in it. Names are stored."""
    joint = pipeline.joints[source]
    if isinstance(joint, SourceJoint) and joint.table.query:
        for name in schema.names:
            if not name.isidentifier() and pipeline.variables.holds_secret(name):
                message = f"The query's column {name} has a secret variable in its name."
                raise ProjectError(Code.BAD_SQL, message, "Name it with AS.", joint.where("query"))


def _compile(session: Session, names: list[str], schemas: Mapping[str, pa.Schema]) -> CompiledProject:
    sources = session.storage.sources
    dialects = {name: source.dialect for name, source in sources.items()}
    compiled = compile_joints(session.pipeline, session.graph, names, schemas, dialects, session.binder)
    sinks = plan_sinks(compiled, dialects, {name: sources[name].primary_key() for name in schemas})
    with compiled.diagnostics.collect(session.chosen_engine.place):
        execution_class(session).check(session, compiled)
    # Compiling sees the project's files and the sources' schemas, and no row.
    compiled.diagnostics[:] = [found.outlined() for found in compiled.diagnostics]
    obstacles = {}
    for name, joint in compiled.joints.items():
        if joint.source and name in schemas and sources[name].reads_ahead:
            compiled.diagnostics.extend(_clocks_that_are_fields(joint.source))
        if joint.obstacles:
            obstacles[name] = tuple(found.as_error() for found in joint.obstacles)
    return CompiledProject(compiled.graph, compiled.joints, schemas, compiled.diagnostics, sinks, obstacles)


def _clocks_that_are_fields(source: ResolvedSource) -> Iterator[Diagnostic]:
    """Refuse `current_date` as a field: a source with no schema was asked for rows with that word as the clock."""
    for word, place in source.columns_named_as_functions():
        message = f"In the filter of '{source.joint.label}', {word} may mean the clock, or the field of that name."
        hint = f"Write {SELF}.{word} for the field, and today() or now() for the clock."
        yield Diagnostic(Code.SOURCE_BAD_FILTER, message, hint).at(place)
