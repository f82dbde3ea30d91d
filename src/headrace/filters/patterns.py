"""The patterns of LIKE, on Arrow text."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc


def like(pattern: str) -> Callable[[pa.Array], pa.Array]:
    """The test of text against a LIKE pattern that has no escape character."""
    core = pattern.strip("%")
    if core and not {"%", "_"} & set(core) and core != pattern:
        at_one_end = pc.ends_with if pattern[0] == "%" else pc.starts_with
        kernel = pc.match_substring if pattern[0] == pattern[-1] else at_one_end
        return lambda values: kernel(values, core)
    regex = "".join({"%": ".*", "_": "."}.get(char, rf"\x{{{ord(char):x}}}") for char in pattern)
    return lambda values: pc.match_substring_regex(values, rf"(?s)\A{regex}\z")
