"""The ways to find the rows that a sink lacks. To add one, write a `Strategy` in a file here, and list it below."""

from collections.abc import Collection, Mapping

from headrace.plan.scans import IncrementalScan
from headrace.plan.sinks import SinkPlan
from headrace.run.options import RunOptions
from headrace.run.strategies.full import FullStrategy
from headrace.run.strategies.mirror import MirrorStrategy
from headrace.run.strategies.protocol import Strategy
from headrace.run.strategies.replay import ReplayStrategy
from headrace.run.strategies.watermark import WatermarkStrategy
from headrace.run.workspace import Workspace

STRATEGIES: list[type[Strategy]] = [MirrorStrategy, ReplayStrategy, WatermarkStrategy, FullStrategy]
"""The first that accepts a sink loads it."""


def strategy_for(sink: SinkPlan, options: RunOptions) -> type[Strategy]:
    return next(strategy for strategy in STRATEGIES if strategy.accepts(sink, options))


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
