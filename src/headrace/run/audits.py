"""Runs the audits of the sinks that have committed: checks on their whole tables, as a source reads them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from headrace.errors import Code, Diagnostic, HeadraceError
from headrace.plan.graph import link
from headrace.run.results import RunReport
from headrace.run.session import Session
from headrace.spec.keys import entries_at
from headrace.spec.model import CheckJoint, Engine, Joint, Pipeline, SinkJoint, SourceJoint, SqlJoint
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


def _reading(session: Session, sink: SinkJoint) -> Pipeline:
    """Return a pipeline with the sink's table in place of the sink, its audits, and the other joints that they read."""
    declared, options = session.declared, {}
    if declared.catalogs[sink.catalog].type == "filesystem":
        # The catalog's options may describe other files than those that a sink writes.
        options = _AS_WRITTEN | {key: value for key, value in sink.table.options.items() if key in _OF_BOTH}
    table = SourceJoint(
        name=sink.name,
        place=sink.place,
        settings=entries_at(sink.place),
        catalog=sink.catalog,
        table=replace(sink.table, options=options),
        selection=Selection((Star(sink.place),)),
    )
    joints = {name: _unwritten(joint) for name, joint in declared.joints.items() if not isinstance(joint, CheckJoint)}
    joints |= {sink.name: table, **{check.name: check for check in sink.audits}}
    needed = link(replace(declared, joints=joints)).ancestry(check.name for check in sink.audits)
    limit = {"memory_limit": f"{session.memory_limit / 10**6:f}MB"} if session.memory_limit else {}
    return Pipeline(
        declared.root,
        declared.catalogs,
        {name: joints[name] for name in needed},
        (Engine(options=limit),),
        groups={sink.name: (sink.name,)},
        invocation=declared.invocation,
        variables=declared.variables,
    )


def _unwritten(joint: Joint) -> Joint:
    """Return a joint that gives the same rows, and writes neither a table nor rejects."""
    settings = joint.settings.without("engine")
    if isinstance(joint, SinkJoint):
        return SqlJoint(name=joint.name, place=joint.place, settings=settings, query=joint.query)
    if isinstance(joint, SourceJoint):
        return replace(joint, settings=settings, rejects=None, reads_log=False)
    return replace(joint, settings=settings)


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
