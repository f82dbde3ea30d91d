"""Applies an environment's overlay to the sections of a DataCoolie project."""

from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from typing import Any, Literal

import msgspec

from headrace.errors import Code, Diagnostics, ProjectError
from headrace.options import Options, parse_options
from headrace.spec.dataflows import SECTIONS
from headrace.spec.documents import Entries, Items
from headrace.spec.keys import mappings

_HINTS = "schema_hints"
_IDENTITIES = ("name", "connection_id", "dataflow_id", "connection_name", "schema_name", "table_name", "column_name")


class OverlayKeys(Options, frozen=True, kw_only=True):
    schema: Any = msgspec.field(default=None, name="$schema")
    connections: list[dict[str, Any]] | None = None
    dataflows: list[dict[str, Any]] | None = None
    schema_hints: list[dict[str, Any]] | None = None
    patches: list[Any] | None = None


class MatchKeys(Options, frozen=True, kw_only=True):
    type: Literal["connections", "dataflows", "schema_hints"]
    where: dict[str, Any]


class PatchKeys(Options, frozen=True, kw_only=True):
    match: MatchKeys
    patch: dict[str, Any]


def with_overlay(document: Entries, overlay: Entries) -> Entries:
    """Return the document with the overlay's patches, and then its entries. Patches match what was there before."""
    parse_options(OverlayKeys, overlay, "an environment's overlay", overlay.where)
    result, problems = deepcopy(document), Diagnostics()
    for entries in mappings(overlay.get("patches"), "A patch", problems):
        with problems.collect(entries.place):
            _patch(document, result, entries)
    for section in SECTIONS:
        with problems.collect():
            merge = _merge_table_hints if section == _HINTS else _merge
            _merge_list(result[section], overlay.get(section), _table if section == _HINTS else _name, merge)
    problems.raise_errors()
    return result


def _patch(before: Entries, result: Entries, entries: Entries) -> None:
    keys = parse_options(PatchKeys, entries, "a patch", entries.where)
    if not keys.match.where:
        raise ProjectError(Code.BAD_SETTING, "The patch has no condition.", "Give 'where' a key and its value.")
    if renamed := [key for key in _IDENTITIES if key in keys.patch]:
        message = f"A patch cannot change '{renamed[0]}', by which an entry is known."
        raise ProjectError(Code.BAD_SETTING, message, "Remove it.", entries["patch"].where(renamed[0]))
    pairs = zip(_patchable(before, keys.match.type), _patchable(result, keys.match.type), strict=True)
    targets = [target for (shown, _), (_, target) in pairs if _matches(shown, keys.match.where)]
    if not targets:
        raise ProjectError(Code.UNKNOWN_NAME, f"The patch matches none of the {keys.match.type}.", "Correct 'where'.")
    for target in targets:
        patch = deepcopy(entries["patch"])
        old, new = target.get("transform"), patch.get("transform")
        if isinstance(old, Entries) and isinstance(new, Entries):
            _merge_hints(old, new, _HINTS)
        _merge(target, patch)


def _patchable(document: Entries, section: str) -> Iterator[tuple[dict[str, Any], Entries]]:
    """Yield each entry as `where` sees it, and itself. A hint is seen with the keys of its table."""
    for entry in mappings(document[section], "An entry", Diagnostics()):
        if section == _HINTS:
            yield from (({**entry, **hint}, hint) for hint in mappings(entry.get("hints"), "A hint", Diagnostics()))
        else:
            yield entry, entry


def _matches(value: object, wanted: object) -> bool:
    if not isinstance(wanted, dict):
        return value == wanted
    return isinstance(value, dict) and all(key in value and _matches(value[key], wanted[key]) for key in wanted)


def _merge(base: Entries, update: Entries) -> None:
    """Put the keys of `update` over those of `base`. Mappings are merged, and lists replaced."""
    for key, value in update.items():
        if isinstance(value, Entries) and isinstance(base.get(key), Entries):
            _merge(base[key], value)
        else:
            base.spellings.pop(key, None)
            base.put(key, value, update.where(key), update.spellings.get(key))


def _merge_table_hints(base: Entries, update: Entries) -> None:
    _merge_hints(base, update, "hints")
    _merge(base, update)


def _merge_hints(base: Entries, update: Entries, key: str) -> None:
    """Move the hints under `key` from `update` into `base`, column by column, if both have some."""
    if isinstance(base.get(key), Items) and isinstance(update.get(key), Items):
        _merge_list(base[key], update.pop(key), lambda hint: hint.get("column_name"), _merge)


def _merge_list(
    base: Items, updates: object, identify: Callable[[Entries], Hashable], merge: Callable[[Entries, Entries], None]
) -> None:
    """Merge each of `updates` into the entry of `base` that has its identity, or else add it."""
    problems, seen = Diagnostics(), set()
    known = {str(identify(entry)): entry for entry in base if isinstance(entry, Entries)}
    for update in mappings(updates, "An entry of an overlay", problems):
        if (identity := str(identify(update))) in seen:
            problems.error(Code.DUPLICATE_NAME, f"The overlay has {identity} twice.", "Keep one.", update.place)
        elif identity in known:
            merge(known[identity], update)
        else:
            base.add(update, update.place)
        seen.add(identity)
    problems.raise_errors()


def _name(entry: Entries) -> Hashable:
    return entry.get("name") or entry.get("connection_id") or entry.get("dataflow_id")


def _table(entry: Entries) -> Hashable:
    connection = entry.get("connection_name") or entry.get("connection_id")
    return connection, entry.get("schema_name") or None, entry.get("table_name")
