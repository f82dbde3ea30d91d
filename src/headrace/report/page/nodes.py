"""What the page knows of each joint: its declaration, with what the result says of it."""

from collections import defaultdict
from dataclasses import field
from typing import Literal

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostic
from headrace.plan.graph import link
from headrace.run.results import (
    ExplainedMirror,
    ExplainedScan,
    Explanation,
    Result,
    RunReport,
    ScanReport,
    SinkReport,
)
from headrace.spec.model import CheckJoint, Joint, Pipeline, SinkJoint, SourceJoint

Outcome = Literal["declared", "passed", "warned", "failed"]


@dataclass
class Node:
    """A joint on the page."""

    id: str
    joint: Joint
    upstream: tuple[str, ...]
    storage: str | None
    """The type of its catalog."""
    checks: list[tuple[CheckJoint, Outcome]] = field(default_factory=list)
    asked: ExplainedScan | None = None
    read: ScanReport | None = None
    written: SinkReport | None = None
    mirror: ExplainedMirror | None = None
    has_failed: bool = False

    @property
    def table(self) -> str | None:
        if not isinstance(self.joint, SourceJoint | SinkJoint):
            return None
        ref = self.joint.table
        return ".".join(filter(None, (ref.namespace, ref.table))) or ref.function or (ref.query and "a query")

    @property
    def classes(self) -> str:
        return f"{self.joint.type}.failed" if self.has_failed else self.joint.type

    @property
    def role(self) -> str:
        """Tells the joints of one dataflow apart."""
        is_step = self.joint.part_of and self.joint.type == "sql"
        return f"step {self.joint.name.rpartition('.')[2]}" if is_step else self.joint.type


def nodes_of(pipeline: Pipeline, result: Result) -> dict[str, Node]:
    """By the joint's name, each after those that it reads."""
    graph = link(pipeline)
    run = result if isinstance(result, RunReport) else RunReport()
    asked = {scan.source: scan for scan in (result.scans if isinstance(result, Explanation) else run.explained)}
    read, written = {scan.source: scan for scan in run.scans}, {sink.sink: sink for sink in run.sinks}
    mirrors = {mirror.sink: mirror for mirror in (result if isinstance(result, Explanation) else run).mirrors}
    nodes: dict[str, Node] = {}
    for number, (name, upstream) in enumerate(graph.upstream.items()):
        if isinstance(joint := pipeline.joints[name], CheckJoint):
            continue
        catalog = pipeline.catalogs.get(joint.catalog) if isinstance(joint, SourceJoint | SinkJoint) else None
        nodes[name] = node = Node(f"j{number}", joint, upstream, catalog.type if catalog else None)
        if isinstance(joint, SourceJoint):
            node.asked, node.read = asked.get(joint.label), read.get(joint.label)
        elif isinstance(joint, SinkJoint):
            node.written, node.mirror = written.get(joint.label), mirrors.get(joint.label)
    delivered = set(graph.ancestry(name for name, node in nodes.items() if node.written))
    for check in pipeline.joints.values():
        if isinstance(check, CheckJoint):
            outcome = _outcome(check, result, check.subject in delivered)
            nodes[check.subject].checks.append((check, outcome))
            nodes[check.subject].has_failed |= outcome == "failed"
    failed: dict[Diagnostic, set[str]] = defaultdict(set)
    for sink in run.failed_sinks:
        for found in sink.diagnostics:
            failed[found].add(sink.sink)
    for found in result.diagnostics:
        if found.severity == "error" and found.code != Code.CHECK_FAILED:
            for culprit in _declared_at(found, nodes, failed[found]):
                culprit.has_failed = True
    return nodes


def _outcome(check: CheckJoint, result: Result, is_delivered: bool) -> Outcome:
    for found in result.diagnostics:
        # The tables of a replication may share one declaration.
        is_own = found.place == check.place and f"{check.title} fails on '{check.label}'" in found.message
        if found.code in (Code.CHECK_FAILED, Code.ROWS_REJECTED, Code.TOO_MANY_REJECTS) and is_own:
            return "failed" if found.severity == "error" else "warned"
    return "passed" if is_delivered else "declared"


def _declared_at(problem: Diagnostic, nodes: dict[str, Node], failed: set[str]) -> list[Node]:
    """The joint that starts nearest above the problem's line. Of a replication's many, the sinks that it `failed`."""
    in_file = [node for node in nodes.values() if problem.file and node.joint.place.file == problem.file]
    above = [node for node in in_file if (node.joint.place.line or 1) <= (problem.line or 1)]
    line = max((node.joint.place.line or 1 for node in above), default=None)
    nearest = [node for node in above if (node.joint.place.line or 1) == line]
    if len({node.joint.label for node in nearest}) <= 1:
        return nearest[:1]
    return [node for node in nearest if node.joint.type == "sink" and node.joint.label in failed]
