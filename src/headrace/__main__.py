"""The command line as a process of its own, which it may therefore tune."""

import atexit
import gc
import os
import sys


def start() -> None:
    # What imports make is never garbage, so the collector waits until a project is loaded, and skips the exit.
    gc.disable()
    atexit.register(gc.freeze)
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        # Arrow's default allocator holds on to a third more memory in a long stream, and is no faster.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    from headrace.cli import main

    main()


if __name__ == "__main__":
    start()
