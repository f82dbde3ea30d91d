"""Runs a command, and writes its status, seconds and peak bytes to a file.

A process starts with the peak memory of the one that made it, so this one is small and imports next to nothing.
"""

import os
import sys
import time

if __name__ == "__main__":
    report, *command = sys.argv[1:]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - start
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    line = f"{os.waitstatus_to_exitcode(status)} {seconds} {peak}"
    os.write(os.open(report, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), line.encode())
