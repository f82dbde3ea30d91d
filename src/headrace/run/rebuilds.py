"""Guards `--full-refresh` on a table that several sinks write: the first empties it, so all of them must load."""

from collections.abc import Sequence

from headrace.errors import Code, Diagnostics, RunError
from headrace.plan.sinks import REPLACING
from headrace.run.options import RunOptions
from headrace.run.session import Session
from headrace.run.workspace import Workspace


def check_rebuilt_together(session: Session, sinks: Sequence[str], problems: Diagnostics) -> None:
    """Add an error for each of `sinks` whose rebuilding would remove the rows of a sink that is not among them."""
    for name in sinks:
        joint, writers = session.targets.sink_joints[name], _writers_beside(session, name)
        if joint.write.mode not in REPLACING and (left_out := [other for other in writers if other not in sinks]):
            others = ", ".join(f"'{other}'" for other in left_out)
            message = f"Rebuilding '{name}' would remove the rows that {others} wrote to the same table."
            command = f"headrace run {' '.join([name, *writers])} --full-refresh{session.pipeline.invocation}"
            problems.error(Code.SHARED_TABLE, message, f"Rebuild them together: {command}", joint.place)


def check_rebuild(work: Workspace, name: str, options: RunOptions) -> None:
    """Raise if the table of `name` is to be rebuilt, is still as it was, and another of its sinks has failed."""
    writers = _writers_beside(work.session, name) if options.full_refresh else []
    culprit = next((other for other in writers if other in work.failed), None)
    if culprit and work.committed.isdisjoint(writers):
        message = f"'{name}' was not rebuilt, as '{culprit}' failed and writes the same table, which is as it was."
        raise RunError(Code.SHARED_TABLE, message, f"Mend '{culprit}', and run again.")


def _writers_beside(session: Session, name: str) -> list[str]:
    location = session.storage.location(name)
    return [other for other, sink in session.storage.sinks.items() if sink.location == location and other != name]
