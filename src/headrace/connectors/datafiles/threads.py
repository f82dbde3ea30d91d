"""Overlaps Arrow's work, which releases the interpreter lock, with the work of its consumer."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import repeat
from typing import TypeVar

import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

_MOST_WORKERS = 8


def map_ahead(work: Callable[[T], R], items: Iterable[T], workers: int | None = None) -> Generator[R, None, None]:
    """`map` on other threads: in order, and a bounded number of items ahead. Closing it waits for running work."""
    workers = workers or min(pa.cpu_count(), _MOST_WORKERS)
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="headrace-files")
    try:
        for future in _submitted(pool, work, items):
            pending.append(future)
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submitted(pool: ThreadPoolExecutor, work: Callable[[T], R], items: Iterable[T]) -> Iterator[Future[R]]:
    """Submit each item. An error of `items` takes its turn after the earlier results, as it does in `map`."""
    try:
        for item in items:
            yield pool.submit(work, item)
    except Exception as error:
        failed: Future[R] = Future()
        failed.set_exception(error)
        yield failed


def read_ahead(batches: Generator[pa.RecordBatch, None, None]) -> Generator[pa.RecordBatch, None, None]:
    """Make the next batch while the caller works on this one."""
    with closing(batches), closing(map_ahead(lambda _: next(batches, None), repeat(None), workers=1)) as ahead:
        for batch in ahead:
            if batch is None:
                return
            yield batch
