"""Tells a header such as `-- rivet:key: value` from a comment, and from a comment that was meant to be one."""

import re
from difflib import get_close_matches

from headrace.errors import Code, Place, ProjectError
from headrace.spec.joints.declarations import PythonKeys, SinkKeys, SourceKeys, StrategyKeys

HEADER = re.compile(
    r"\s*(?:--|#)\s*(?:rivet|headrace)\s*:\s*(?P<key>[^:\s]*)\s*(?P<colon>:?)(?P<value>.*)", re.IGNORECASE
)

_PREFIXES = ("rivet", "headrace")
_KEYS = ("assert", *{key for keys in (SourceKeys, SinkKeys, PythonKeys) for key in keys.__struct_fields__})
_ALMOST = re.compile(
    r"\W*+(?P<prefix>[a-z]++)(?P<gap>[\W_]++)(?P<key>\w[\w-]*+(?: \w++(?=:))?)\s*(?P<colon>[:=]?)", re.IGNORECASE
)
_BARE = re.compile(r"\W*+(?P<key>\w+_\w+)\s*:")
_SWITCHED_OFF = re.compile(r"\s*(?:--|#|/\*)?\s+(?:--|#)")


def check_comment(comment: str, marker: str, place: Place) -> None:
    """Raise for a line of a comment that is not read as a header, and looks like one. `marker` starts a header."""
    if not _SWITCHED_OFF.match(comment) and (key := _key_meant(comment)):
        hint = f"Write it at the top, on a line of its own, as {marker} rivet:{key}: value"
        message = "This comment looks like a header, and is not one."
        raise ProjectError(
            Code.BAD_SYNTAX, message, f"{hint}\nTo switch it off, start it with {marker} {marker}", place
        )


def _key_meant(comment: str) -> str | None:
    # With no prefix, only a key that is no ordinary word tells a header from prose.
    if (bare := _BARE.match(comment)) and bare["key"] in _KEYS:
        return bare["key"]
    found = _ALMOST.match(comment)
    if not found or not get_close_matches(found["prefix"].lower(), _PREFIXES, cutoff=0.8):
        return None
    written = found["key"].lower()
    key = next(iter(get_close_matches(written, _KEYS, cutoff=0.8)), None)
    if written in StrategyKeys.__struct_fields__:
        key = key or "write_strategy"
    is_marked = found["colon"] or ":" in found["gap"] or "_" in found["key"]
    return key if is_marked else None
