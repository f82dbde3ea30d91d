"""The command line as a process of its own, which it may therefore tune."""

import atexit
import gc
import os
import sys
import threading
import weakref


def start() -> None:
    # What imports make is never garbage, so the collector waits until a project is loaded, and skips the exit.
    gc.disable()
    atexit.register(gc.freeze)
    # Handlers run last to first, so this one follows those of all libraries.
    statuses: list[int] = []
    atexit.register(_skip_teardown, statuses)
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        # Arrow's default allocator holds on to a third more memory in a long stream, and is no faster.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    from headrace.cli import main, process

    try:
        main()
    except SystemExit as end:
        if end.code in (130, 143) and threading.active_count() > 1:
            _leave_now(int(end.code))
        if isinstance(end.code, int) and process.is_claimed():
            statuses.append(end.code)
        raise


def _skip_teardown(statuses: list[int]) -> None:
    """Exit with the status, if there is one, and free no object. Only a user's code might rely on finalizers."""
    if statuses:
        _exit(statuses[0])


def _leave_now(status: int) -> None:
    """Exit without waiting for threads: after an interruption, one may be stuck in a library or in the user's code."""
    # This removes temporary folders. Of the other exit handlers, DuckDB's would wait for its queries.
    weakref.finalize._exitfunc()  # type: ignore[attr-defined]
    _exit(status)


def _exit(status: int) -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)


if __name__ == "__main__":
    start()
