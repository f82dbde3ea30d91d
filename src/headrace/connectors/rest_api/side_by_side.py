"""Runs generators on several threads, and gives their items in the order of the generators."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import islice
from queue import SimpleQueue
from threading import Condition, Event, Thread
from typing import Generic, TypeVar

from headrace.errors import Code
from headrace.spill import SpillFile

T = TypeVar("T")

_MOST_AHEAD = 64
"""Generators that may be taken up beyond those at work. Each may have a file open."""


class _Task(Generic[T]):
    """A generator, and its items, which wait on disk for their turn."""

    def __init__(self, items: Generator[T, None, None]) -> None:
        self.items = items
        self.file = SpillFile(Code.READ_FAILED)
        self.taken = 0
        self.is_done = False


class SideBySide(Generic[T]):
    """One pass over some generators. The threads get ahead only as far as the reader has come, as it may stop soon."""

    def __init__(self, at_once: int, check: Callable[[], None], stopped: Event) -> None:
        """`check` raises once the read is cancelled. The generators must end soon after `stopped` is set."""
        self._at_once = at_once
        self._check = check
        self._stopped = stopped
        self._waiting: SimpleQueue[_Task[T] | None] = SimpleQueue()
        self._changed = Condition()
        self._failure: BaseException | None = None
        self._steps = 0
        """The items and the ends of generators that the reader has passed."""

    def items(self, generators: Iterable[Generator[T, None, None]]) -> Generator[T, None, None]:
        """Yield every item. The first failure of any generator is raised at once."""
        threads = [Thread(target=self._work, name="headrace-child", daemon=True) for _ in range(self._at_once)]
        for thread in threads:
            thread.start()
        try:
            yield from self._in_order(map(_Task, generators))
        except BaseException:
            self._stopped.set()
            raise
        finally:
            with self._changed:
                self._changed.notify_all()
            for _ in threads:
                self._waiting.put(None)
            for thread in threads:
                thread.join()

    def _in_order(self, tasks: Iterable[_Task[T]]) -> Generator[T, None, None]:
        rest, begun = iter(tasks), deque[_Task[T]]()
        while True:
            for task in islice(rest, self._at_once + min(self._steps, _MOST_AHEAD) - len(begun)):
                begun.append(task)
                self._waiting.put(task)
            if not begun:
                return
            first = begun[0]
            if self._has_more(first):
                yield pickle.loads(first.file.read(first.taken))
            else:
                begun.popleft().file.close()
            with self._changed:
                first.taken += 1
                self._steps += 1
                self._changed.notify_all()

    def _has_more(self, task: _Task[T]) -> bool:
        """Wait for the next item of a task, or for its end."""
        while True:
            self._check()
            with self._changed:
                if self._failure:
                    raise self._failure
                if task.taken < len(task.file) or task.is_done:
                    return task.taken < len(task.file)
                self._changed.wait(0.1)

    def _work(self) -> None:
        while (task := self._waiting.get()) and not self._is_over():
            try:
                self._run(task)
            except BaseException as error:
                with self._changed:
                    self._failure = self._failure or error
                    self._changed.notify_all()

    def _run(self, task: _Task[T]) -> None:
        with closing(task.items):
            for item in task.items:
                task.file.append(pickle.dumps(item))
                with self._changed:
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: len(task.file) - task.taken <= self._steps or self._is_over())
                if self._is_over():
                    return
        with self._changed:
            task.is_done = True
            self._changed.notify_all()

    def _is_over(self) -> bool:
        return self._failure is not None or self._stopped.is_set()
