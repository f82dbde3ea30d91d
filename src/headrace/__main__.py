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
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        # Arrow's default allocator holds on to a third more memory in a long stream, and is no faster.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    from headrace.cli import main

    try:
        main()
    except SystemExit as end:
        if end.code in (130, 143) and threading.active_count() > 1:
            _leave_now(int(end.code))
        raise


def _leave_now(status: int) -> None:
    """Exit without waiting for threads: after an interruption, one may be stuck in a library or in the user's code."""
    sys.stdout.flush()
    sys.stderr.flush()
    # This removes temporary folders. Of the other exit handlers, DuckDB's would wait for its queries.
    weakref.finalize._exitfunc()  # type: ignore[attr-defined]
    os._exit(status)


if __name__ == "__main__":
    start()
