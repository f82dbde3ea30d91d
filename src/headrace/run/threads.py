"""Reads several splits at once."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from queue import Full, Queue
from threading import Event, Thread
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")


def side_by_side(read: Callable[[S], Generator[T, None, None]], splits: Sequence[S]) -> Generator[T, None, None]:
    """A thread for each split. One that gets ahead of the consumer waits."""
    arrivals: Queue[list[T] | BaseException] = Queue(maxsize=len(splits))
    stopped = Event()

    def hand_over(arrival: list[T] | BaseException) -> bool:
        while not stopped.is_set():
            with suppress(Full):
                arrivals.put(arrival, timeout=0.05)
                return True
        return False

    def work(split: S) -> None:
        try:
            with closing(read(split)) as items:
                if all(hand_over([item]) for item in items):
                    hand_over([])
        except BaseException as error:
            hand_over(error)

    threads = [Thread(target=work, args=(split,), name="headrace-split", daemon=True) for split in splits]
    for thread in threads:
        thread.start()
    try:
        for _ in threads:
            while arrival := arrivals.get():
                if isinstance(arrival, BaseException):
                    raise arrival
                yield arrival[0]
    finally:
        stopped.set()
        for thread in threads:
            thread.join()
