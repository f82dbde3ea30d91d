"""The ways to find the rows that a sink lacks. To add one, write a `Strategy` in a file here, and list it below."""

from collections.abc import Callable, Collection, Mapping
from pkgutil import resolve_name
from typing import cast

from headrace.plan.scans import IncrementalScan
from headrace.plan.sinks import SinkPlan
from headrace.run.options import RunOptions
from headrace.run.strategies.protocol import Strategy
from headrace.run.workspace import Workspace

STRATEGIES: dict[str, Callable[[SinkPlan, RunOptions], bool]] = {
    "headrace.run.strategies.mirror:MirrorStrategy": lambda sink, options: sink.mirror is not None,
    "headrace.run.strategies.replay:ReplayStrategy": lambda sink, options: options.replay is not None,
    "headrace.run.strategies.watermark:WatermarkStrategy": lambda sink, options: bool(sink.increments),
    "headrace.run.strategies.full:FullStrategy": lambda sink, options: True,
}
"""Each strategy, and which sinks it accepts. The first that accepts a sink is imported, and loads it."""


def strategy_for(sink: SinkPlan, options: RunOptions) -> type[Strategy]:
    name = next(name for name, accepts in STRATEGIES.items() if accepts(sink, options))
    return cast("type[Strategy]", resolve_name(name))


def share_out_reads(
    work: Workspace, strategies: Mapping[str, Strategy], targets: Collection[str]
) -> tuple[dict[str, IncrementalScan], dict[str, list[Strategy]]]:
    """Return, by source, its read and the strategies that do it. The first of them also serves all other targets."""
    guards = work.session.targets.checks_on(name for name in targets if name in work.job.sinks)
    read_whole: set[str] = set()
    for name in set(targets).difference(guards):
        read_whole |= set(work.inputs(name)).difference(strategies[name].sources_of(name) if name in strategies else ())
    scans: dict[str, IncrementalScan] = {}
    readers: dict[str, list[Strategy]] = {}
    for strategy in dict.fromkeys(strategies.values()):
        for source, scan in strategy.scans(read_whole - scans.keys()).items():
            scans.setdefault(source, scan)
            readers.setdefault(source, []).append(strategy)
    return scans, readers
