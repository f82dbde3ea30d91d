"""The strategy that reads every row in each run."""

from headrace.run.strategies.protocol import Strategy


class FullStrategy(Strategy):
    """Loads a sink that keeps no state. Its write mode says what becomes of the rows that are there."""
