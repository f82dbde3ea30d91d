"""The ways to find the rows that a sink lacks. To add one, write a `Strategy` in a file here, and list it below."""

from headrace.plan.sinks import SinkPlan
from headrace.run.options import RunOptions
from headrace.run.strategies.full import FullStrategy
from headrace.run.strategies.protocol import Strategy
from headrace.run.strategies.replay import ReplayStrategy
from headrace.run.strategies.watermark import WatermarkStrategy

STRATEGIES: list[type[Strategy]] = [ReplayStrategy, WatermarkStrategy, FullStrategy]
"""The first that accepts a sink loads it."""


def strategy_for(sink: SinkPlan, options: RunOptions) -> type[Strategy]:
    return next(strategy for strategy in STRATEGIES if strategy.accepts(sink, options))
