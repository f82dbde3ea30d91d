"""Optional abilities to ask about many tables at once, which spare a run of small tables most of its statements.

Each only saves time. A table that gets no answer, or whose call raises a RunError, is then asked on its own.
"""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import pyarrow as pa

from headrace.contract.scan import ScanRequest
from headrace.contract.sink import Sink, Stored
from headrace.contract.source import Checksum, Source


@runtime_checkable
class DescribesTogether(Protocol):
    """A source that can look up the columns of others of its catalog, whose joints have the same options."""

    def describe_together(self, sources: Sequence[Source]) -> None:
        """Look the sources up now. The next `schema()` of each may answer from that."""


@runtime_checkable
class SurveysTogether(Protocol):
    """A sink that can look at the tables of others of its catalog, whose joints have the same options."""

    def survey(self, sinks: Sequence[tuple[Sink, pa.Schema]]) -> Sequence[Stored | None]:
        """Return the `checkpoint()` of each sink that `has_columns_for` its rows, whatever key it is to have.

        The sinks are closed, and only say which table is meant. `recover()` is not called for one that needs no job.
        """


@runtime_checkable
class SumsTogether(Protocol):
    """An `Instant` that can sum up many small tables."""

    def totals(self, reads: Sequence[tuple[Source, ScanRequest]]) -> Sequence[Checksum | None]:
        """Return for each request the sum of the `checksums` of all its ranges.

        There is none for a table that is large, that a snapshot would warn of, or that the instant cannot show.
        """
