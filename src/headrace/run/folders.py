"""Lets a source of files go on from what its sinks have stored: past an empty folder, and without its old files.

The files are chosen before the project is compiled, as the schema depends on them. That choice goes by the stored
states alone. The job then holds it against its cursors, and starts again if they need more.
"""

from collections.abc import Callable, Mapping, Sequence

from headrace.contract.folders import EarlierRun, FileNeed, ReadsFolder
from headrace.errors import HeadraceError
from headrace.run.checkpoints import CheckpointStore
from headrace.run.known_files import is_file_time, need_of
from headrace.run.options import RunOptions
from headrace.run.session import Session
from headrace.run.strategies.protocol import Strategy
from headrace.run.workspace import Workspace
from headrace.spec.model import SinkJoint, SourceJoint
from headrace.state.arrow import decode_schema
from headrace.state.checkpoint import Region, StreamState
from headrace.state.transitions import Overlap


def expect_files(
    session: Session,
    targets: Sequence[str],
    options: RunOptions,
    region_of: Callable[[StreamState], Region] | None = None,
) -> None:
    """Tell each source of files where the sinks among `targets` stand. `region_of` is given for a replay."""
    for name in session.graph.ancestry(targets):
        source, joint = session.storage.sources.get(name), session.pipeline.joints[name]
        if not (isinstance(joint, SourceJoint) and isinstance(source, ReadsFolder)):
            continue
        fed = (session.targets.sink_joints.get(sink) for sink in session.graph.descendants([name]) if sink in targets)
        sinks = list(filter(None, fed))
        if not any(sink.write.incremental for sink in sinks):
            continue
        states = [None if options.full_refresh else _stored(session, sink, joint) for sink in sinks]
        overlap = joint.watermark.overlap if joint.watermark else Overlap()
        needs = [
            need_of(state, region_of(state) if region_of else Region(floors=state.floors), sink, overlap, session.now)
            if state
            else FileNeed()
            for sink, state in zip(sinks, states, strict=True)
        ]
        declared = [each.watermark.columns for each in (joint, *sinks) if each.watermark]
        by_time = any(map(is_file_time, [*declared, *(tuple(state.columns) for state in states if state)]))
        source.go_on(
            [EarlierRun(decode_schema(state), state.folder) for state in states if state], needs, by_time=by_time
        )
        # A replay's chunks and a mirror each open the source anew, and their figures are added up.
        if by_time and session.is_local and not (region_of or any(sink.mirror for sink in sinks)):
            source.count_every_read()


def check_files(work: Workspace, strategies: Mapping[str, Strategy], checks: Sequence[str]) -> None:
    """Fail the sinks that cannot do with an empty folder, and have the job start again if it lacks files."""
    session = work.session
    for target in work.alive([*strategies, *checks]):
        strategy = strategies.get(target)
        for name in work.inputs(target):
            source = session.storage.sources.get(name)
            if not isinstance(source, ReadsFolder) or target in work.failed:
                continue
            if strategy and not strategy.goes_on(target, name) and (error := source.absence()):
                work.fail([target], [found.at(session.pipeline.joints[name].place) for found in error.diagnostics])
            elif source.add_need(strategy.files_needed(target, name) if strategy else FileNeed()):
                work.lacking_files.add(name)
                work.is_outdated = True


def _stored(session: Session, sink: SinkJoint, source: SourceJoint) -> StreamState | None:
    """Return where a sink stands. None needs every file: also right if the sink fails here, which its job reports."""
    if not sink.write.incremental or sink.name not in session.storage.sinks:
        return None
    try:
        with session.storage.sink(sink) as opened:
            store = CheckpointStore(opened, sink.label)
    except HeadraceError:
        return None
    own = (state for state in store.states if (state.sink, state.source) == (sink.label, source.label))
    return next((state for state in own if state.schema and state.floors is not None), None)
