"""Scratch projects, and the real command line to run on them."""

import subprocess
import sys
from pathlib import Path

from headrace.testing.oracle import multiset, oracle
from headrace.testing.projects import ScratchProject
from tests.support.commands import in_process

__all__ = ["HEADRACE", "ProjectFiles", "cli", "multiset", "oracle"]

HEADRACE = str(Path(sys.executable).with_name("headrace"))


class ProjectFiles(ScratchProject):
    def cli(self, *arguments: str, **options) -> subprocess.CompletedProcess:
        return cli(*arguments, "-p", str(self.root), **options)

    def command(self, *arguments: str) -> subprocess.CompletedProcess:
        """As `cli`, but in this process, which takes a fifth of the time."""
        return subprocess.CompletedProcess(arguments, *in_process(*arguments, "-p", self.root))


def cli(*arguments: str, **options) -> subprocess.CompletedProcess:
    return subprocess.run([HEADRACE, *arguments], capture_output=True, text=True, timeout=120, **options)
