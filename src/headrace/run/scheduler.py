"""Runs a graph of tasks on a pool of threads, within each catalog's limit on connections."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import field
from threading import Condition, Thread
from typing import Generic, TypeVar

from headrace.classes import dataclass

T = TypeVar("T")


@dataclass(frozen=True)
class Task(Generic[T]):
    """A piece of work, and what it needs in order to start."""

    work: Callable[[list[T]], T]
    """Is called with the results of `after`."""
    connections: Mapping[str, int] = field(default_factory=dict)
    """By catalog. A task gets them all before it starts and never waits for more, so tasks cannot deadlock."""
    after: Collection[int] = ()
    """The positions of earlier tasks that must end first."""
    is_pinned: bool = False
    """Whether it must run on the calling thread, as it calls code that may not expect another."""


class Scheduler:
    """Starts the earliest task that can run whenever a worker is free. A catalog that `limits` lacks has no limit."""

    def __init__(self, workers: int, limits: Mapping[str, int]) -> None:
        self.workers = workers
        self._limits = limits
        self._used: Counter[str] = Counter()
        self._changed = Condition()

    def run(self, tasks: Sequence[Task[T]]) -> list[T]:
        """Return the results in the order of `tasks`. After an exception, running tasks end and no other starts."""
        waiting = dict(enumerate(tasks))
        results: dict[int, T] = {}
        failures: list[BaseException] = []

        def next_task(is_caller: bool) -> tuple[int, Task[T]] | None:
            with self._changed:
                while waiting and not failures:
                    for number, task in waiting.items():
                        is_ready = (is_caller or not task.is_pinned) and all(other in results for other in task.after)
                        if is_ready and self._take(task.connections):
                            self._changed.notify_all()
                            return number, waiting.pop(number)
                    self._changed.wait()
            return None

        def work(is_caller: bool) -> None:
            for number, task in iter(lambda: next_task(is_caller), None):
                try:
                    results[number] = task.work([results[other] for other in task.after])
                except BaseException as error:
                    failures.append(error)
                finally:
                    self._give_back(task.connections)

        # Not a ThreadPoolExecutor: after Ctrl-C, a thread that is stuck in the user's code must not hold the exit up.
        helpers = [
            Thread(target=copy_context().run, args=(work, False), name="headrace-job", daemon=True)
            for _ in range(min(self.workers, len(tasks)) - 1)
        ]
        for helper in helpers:
            helper.start()
        work(is_caller=True)
        for helper in helpers:
            helper.join()
        if failures:
            raise failures[0]
        return [results[number] for number in range(len(tasks))]

    @contextmanager
    def borrowing(self, connections: Mapping[str, int]) -> Iterator[bool]:
        """Hold these connections for the block if they are free now. Yields whether they were."""
        is_free = self._take(connections)
        try:
            yield is_free
        finally:
            self._give_back(connections if is_free else {})

    def _take(self, connections: Mapping[str, int]) -> bool:
        with self._changed:
            limited = connections.keys() & self._limits.keys()
            if any(self._used[name] + connections[name] > self._limits[name] for name in limited):
                return False
            self._used.update(connections)
            return True

    def _give_back(self, connections: Mapping[str, int]) -> None:
        with self._changed:
            self._used.subtract(connections)
            self._changed.notify_all()
