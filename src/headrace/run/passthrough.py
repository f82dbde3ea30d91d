"""Finds the joints whose rows are rows of one source, with no value changed."""

from collections.abc import Collection

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Pushdown
from headrace.engines.duckdb.types import arrow_schema
from headrace.plan.compile import Compiled
from headrace.plan.scans import PlannedScan
from headrace.sql.relations import Limit, Read, TableScan, Where


@dataclass(frozen=True)
class Passthrough:
    """A joint that only picks columns and rows of one source."""

    source: str
    columns: list[str]
    """The source's column behind each of the joint's."""
    schema: pa.Schema
    steps: list[Where | Limit]
    """The steps that drop rows, apart from the source's own filter."""

    def keeps_types(self, read: pa.Schema) -> bool:
        """Return whether the joint's columns have the types that they are read in."""
        types = dict(zip(read.names, read.types, strict=True))
        return [types.get(column) for column in self.columns] == list(self.schema.types)

    def is_applied_by(self, scan: PlannedScan | None) -> bool:
        """Return whether the steps would drop no row of a read. Without a `scan`, the rows were supplied."""
        return all(scan is not None and _is_applied(step, scan) for step in self.steps)


def passthrough_of(compiled: Compiled, name: str, stored: Collection[str]) -> Passthrough | None:
    """Return a joint as a passthrough. None if it does more, or if the engine stores it or one that it reads."""
    joints = [compiled.joints[other] for other in compiled.graph.ancestry([name])]
    if sum(bool(joint.source) for joint in joints) != 1 or any(joint.joint.name in stored for joint in joints):
        return None
    steps: list[Where | Limit] = []
    for joint in joints:
        for step in joint.query.steps():
            if not isinstance(step, Read | TableScan | Where | Limit):
                return None
            if isinstance(step, Limit) or (isinstance(step, Where) and not joint.source):
                steps.append(step)
    columns = [ref.base.column for _, _, ref in joints[-1].query.result.columns if ref.base]
    return Passthrough(joints[0].joint.name, columns, arrow_schema(joints[-1].columns or ()), steps)


def _is_applied(step: Where | Limit, scan: PlannedScan) -> bool:
    if isinstance(step, Limit):
        limit = scan.plan.limit
        return limit is not None and step.count is not None and limit <= step.count and not step.offset
    verdicts = (scan.verdicts.get(clause) for clause in step.clauses)
    return all(verdict is not None and verdict.pushdown == Pushdown.EXACT for verdict in verdicts)
