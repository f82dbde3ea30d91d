"""Reads and checks keys in the ways that both file formats share."""

from collections.abc import Collection, Iterator

from headrace.errors import NOWHERE, Code, Diagnostics, Place, ProjectError, suggest
from headrace.spec.documents import Entries, Items, as_mapping


def entries_at(place: Place, /, **keys: object) -> Entries:
    """A mapping of those `keys` that are not None, as if it were written at `place`."""
    entries = Entries(place)
    entries |= {key: value for key, value in keys.items() if value is not None}
    return entries


def placed(declared: object) -> list[tuple[object, Place]]:
    """The items of a list, each with its place. Anything else has none: its model reports it."""
    return list(zip(declared, declared.places, strict=True)) if isinstance(declared, Items) else []


def mappings(declared: object, what: str, problems: Diagnostics, short: str | None = None) -> Iterator[Entries]:
    """The items of a list that are mappings. The others are `problems`, except that text stands for the key `short`."""
    for value, place in placed(declared):
        if short and isinstance(value, str):
            value = entries_at(place, **{short: value})
        with problems.collect():
            yield as_mapping(value, what, place)


def check_known(
    what: str, name: object, known: Collection[str], place: Place = NOWHERE, code: Code = Code.BAD_SETTING
) -> None:
    if not isinstance(name, str) or name not in known:
        raise ProjectError(code, f"There is no {what} '{name}'.", suggest(str(name), known), place)


def check_table_or_query(source: Entries) -> None:
    if source.get("table") and source.get("query"):
        message = "A source reads a 'table' or a 'query', not both."
        raise ProjectError(Code.BAD_SETTING, message, "Remove one of them.", source.where("query"))
