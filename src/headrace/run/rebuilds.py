"""`--full-refresh` on a table that several sinks write: the first empties it, so all of them must load."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from headrace.errors import Code, RunError
from headrace.plan.sinks import REPLACING
from headrace.run.session import Session
from headrace.run.sinks import Orders
from headrace.spec.model import SinkJoint


def check_rebuilds(session: Session, sinks: Sequence[str]) -> None:
    """Add an error for each of `sinks` whose rebuilding would remove the rows of a sink that is not among them."""
    for name in sinks:
        joint = session.pipeline.joints[name]
        writers = _writers_beside(session, name)
        left_out = [other for other in writers if other not in sinks]
        if left_out and isinstance(joint, SinkJoint) and joint.write.mode not in REPLACING:
            others = ", ".join(f"'{other}'" for other in left_out)
            message = f"Rebuilding '{name}' would remove the rows that {others} wrote to the same table."
            command = f"headrace run {' '.join([name, *writers])} --full-refresh{session.pipeline.invocation}"
            session.diagnostics.error(Code.SHARED_TABLE, message, f"Rebuild them together: {command}", joint.place)


class Rebuilds:
    """The tables that a run is rebuilding."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._begun: set[str] = set()

    def orders_for(self, name: str, orders: Orders) -> Orders:
        """The first sink of a table rebuilds it, and the others add to that."""
        location = self._session.storage.locations[name]
        if location in self._begun:
            return replace(orders, full_refresh=False, after_rebuild=True)
        self._begun |= {location} if orders.full_refresh else set()
        return orders

    def check(self, name: str, failed: set[str], committed: set[str]) -> None:
        """Raise if the table of `name` is still as it was, and one of its sinks has failed."""
        writers = _writers_beside(self._session, name)
        culprit = next((other for other in writers if other in failed), None)
        if culprit and self._session.storage.locations[name] in self._begun and committed.isdisjoint(writers):
            message = f"'{name}' was not rebuilt, as '{culprit}' failed and writes the same table, which is as it was."
            raise RunError(Code.SHARED_TABLE, message, f"Mend '{culprit}', and run again.")


def _writers_beside(session: Session, sink: str) -> list[str]:
    storage = session.storage
    location = storage.locations.get(sink)
    return [
        name
        for name, other in storage.locations.items()
        if other == location and name != sink and name not in storage.sources
    ]
