"""Headrace beside its floors and its peers. docs/performance.md has the method."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
CACHE = Path(__file__).with_name(".data").resolve()
