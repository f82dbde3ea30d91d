"""A connector turns the options of a catalog into sources and sinks."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

from headrace.contract.sink import Sink
from headrace.contract.source import Source
from headrace.tables import TableRef, Write


class Connector(Protocol):
    """None of these calls touches the storage. Each raises ProjectError for what it does not know or support."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        """Relative paths in `options` start at `root`. Secrets in them go to `headrace.secrets.remember`."""

    def source(self, ref: TableRef) -> Source: ...

    def sink(self, ref: TableRef, write: Write) -> Sink: ...


@runtime_checkable
class PoolsConnections(Protocol):
    """An optional ability of a connector whose server limits connections.

    A run counts one connection for each open snapshot and each sink that has staged rows, and keeps that count within
    `max_connections`. Every other call needs at most one, while it lasts.
    """

    max_connections: int

    def pooled(self) -> AbstractContextManager[None]:
        """Reuse connections until the block ends, and close them then. Any thread may use them."""


@runtime_checkable
class KeepsOpen(Protocol):
    """An optional ability of a connector whose storage takes long to open, and locks others out meanwhile."""

    def kept_open(self) -> AbstractContextManager[None]:
        """Keep the storage open from one sink to the next until the block ends, as long as nobody is kept waiting.

        A run asks for that if it has several jobs, and runs none of the user's code, which might open the storage.
        """
