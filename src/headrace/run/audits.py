"""Runs the audits of the sinks that have committed: checks on their whole tables, as a source reads them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import astuple, replace

from headrace.errors import Code, Diagnostic, HeadraceError
from headrace.plan.graph import link
from headrace.plan.mirrors import DELETED_AT
from headrace.plan.quarantine import with_quarantines
from headrace.run.compiling import CompiledProject, compile_project, with_answers
from headrace.run.results import RunReport
from headrace.run.session import Session
from headrace.spec.column_names import AUDIT_COLUMNS
from headrace.spec.keys import entries_at
from headrace.spec.model import CheckJoint, Engine, Joint, Pipeline, SinkJoint, SourceJoint, SqlJoint, Text
from headrace.sql.quoting import fold, quote_name, typed_null
from headrace.sql.selection import Selection, Star

_OF_BOTH = ("format", "delimiter", "separator", "header")
_AS_WRITTEN = {"header": True, "skip": 0, "encoding": "utf-8", "quote": '"', "null_values": (), "decimal": "."}


def audit(
    session: Session, committed: Collection[str], run: Callable[[Session, list[str]], RunReport]
) -> Iterator[Diagnostic]:
    """Yield what the audits find. `run` runs the checks of some joints."""
    for name, sink in session.targets.sink_joints.items():
        if sink.audits and name in committed:
            failed = session.control.failed.copy()
            try:
                with Session(_reading(session, sink), session.control) as own:
                    found = run(own, [name]).diagnostics
            except HeadraceError as error:
                found = error.diagnostics
            session.control.failed.update(failed)  # A run that raises forgets them.
            yield from (_after_write(each, sink) for each in found if each.severity == "error" or _is_failure(each))


def unknown_names(session: Session, project: CompiledProject) -> Iterator[Diagnostic]:
    """Yield an error for each joint that an audit names in vain, and each column that neither rows nor table have."""
    for name, sink in session.targets.sink_joints.items():
        if sink.audits and name in project.joints and (columns := project.joints[name].columns) is not None:
            names = [*(column.name for column in columns), *added_columns(sink)]
            if _unknown_among(session, project, sink, names):
                yield from _unknown_among(session, project, sink, [*names, *_stored_columns(session, sink)])


def added_columns(sink: SinkJoint) -> dict[str, str]:
    """Return the columns that a sink's table has beyond its rows, each with SQL for its value in a first run."""
    never, added = typed_null("TIMESTAMPTZ"), dict[str, str]()
    if versions := sink.write.versions:
        start = quote_name(sink.effective_column) if sink.effective_column else "now()"
        added |= zip(astuple(versions), (start, never, "true"), strict=True)
    if sink.audit_columns:
        added |= zip(AUDIT_COLUMNS, ("now()", "now()", "'Headrace'", "'test'"), strict=True)
    return added | ({DELETED_AT: never} if sink.mirror and sink.mirror.marks else {})


def _unknown_among(
    session: Session, project: CompiledProject, sink: SinkJoint, columns: Iterable[str]
) -> list[Diagnostic]:
    """Compile the audits as if the table had these columns."""
    names = {fold(name): f"NULL AS {quote_name(name)}" for name in columns}
    query = Text(f"SELECT {', '.join(names.values())}", sink.place)
    table = SqlJoint(name=sink.name, place=sink.place, settings=entries_at(sink.place), query=query)
    with Session(_reading(session, sink, table), session.control) as own:
        found = with_answers(own, project, {}, own.pipeline.joints).diagnostics
    return [
        each for each in found if each.code in (Code.UNKNOWN_COLUMN, Code.UNKNOWN_NAME) and each.severity == "error"
    ]


def _stored_columns(session: Session, sink: SinkJoint) -> list[str]:
    """Return the columns that the sink's table has now. One that cannot be read has none."""
    with Session(_reading(session, sink), session.control) as own:
        schemas = compile_project(own, [sink.name]).schemas
    return schemas[sink.name].names if sink.name in schemas else []


def _reading(session: Session, sink: SinkJoint, stand_in: Joint | None = None) -> Pipeline:
    """Return a pipeline of a sink's audits and the joints that they read. `stand_in` replaces the sink's table."""
    declared = with_quarantines(session.declared)
    joints = {
        n: _unwritten(declared, joint) for n, joint in declared.joints.items() if not isinstance(joint, CheckJoint)
    }
    joints |= {joint.name: joint for joint in (*sink.audits, stand_in) if joint}
    needed = link(replace(declared, joints=joints)).ancestry(check.name for check in sink.audits)
    limit = {"memory_limit": f"{session.memory_limit / 10**6:f}MB"} if session.memory_limit else {}
    return Pipeline(
        declared.root,
        declared.catalogs,
        {name: joints[name] for name in needed},
        (Engine(options=limit),),
        broken=declared.broken,
        groups={sink.name: (sink.name,)},
        invocation=declared.invocation,
        variables=declared.variables,
    )


def _unwritten(pipeline: Pipeline, joint: Joint) -> Joint:
    """Return a joint that writes neither a table nor rejects. A sink becomes a source of its table."""
    if not isinstance(joint, SinkJoint):
        joint = replace(joint, settings=joint.settings.without("engine"))
        return replace(joint, rejects=None, reads_log=False) if isinstance(joint, SourceJoint) else joint
    options = {}
    if (catalog := pipeline.catalogs.get(joint.catalog)) and catalog.type == "filesystem":
        # The catalog's options may describe other files than those that a sink writes.
        options = _AS_WRITTEN | {key: value for key, value in joint.table.options.items() if key in _OF_BOTH}
    return SourceJoint(
        name=joint.name,
        place=joint.place,
        settings=entries_at(joint.place),
        catalog=joint.catalog,
        table=replace(joint.table, options=options),
        selection=Selection((Star(joint.place),)),
    )


def _is_failure(found: Diagnostic) -> bool:
    return found.code == Code.CHECK_FAILED


def _after_write(found: Diagnostic, sink: SinkJoint) -> Diagnostic:
    written = f"The rows of '{sink.label}' are written"
    if not _is_failure(found):
        start = f"{written}, but its audits could not run. "
        return replace(found, message=start + found.message, outline=found.outline and start + found.outline)

    def reworded(text: str) -> str:
        return f"{written}, and the audit {text.removeprefix('The check ')}"

    hint = found.hint and "Correct the table or the audit. An assertion stops rows before they are written."
    return replace(found, message=reworded(found.message), outline=found.outline and reworded(found.outline), hint=hint)
