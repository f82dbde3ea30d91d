"""Gives the keys of a project file the values of their variables. Each file format says what its keys are."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import field
from decimal import Decimal
from typing import Any, TypeAlias

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.spec.documents import Entries, Items
from headrace.spec.placeholders import PLACEHOLDER, Role, filled, names_in, unreplaced
from headrace.spec.variables import Variables
from headrace.sql.constants import Constant, plain_text

Keys: TypeAlias = tuple[str, ...]
"""The keys that lead to a value. Lists on the way do not count."""

_UNPRINTED = frozenset(("options", "to_options", "configure", "table", "to_table", "schema_name", "values"))
"""A secret may stand under these keys. Most others name joints and columns, which reports show as they are."""


@dataclass
class Substitution(ABC):
    """One pass over a mapping. It makes new values, as an alias of YAML may stand under keys of several roles."""

    variables: Variables
    warnings: Diagnostics
    errors: Diagnostics = field(default_factory=Diagnostics)

    @abstractmethod
    def role_of(self, keys: Keys) -> Role:
        """Return what the text under `keys` is."""

    def whole(self, entries: Entries, keys: Keys = ()) -> Entries:
        """Return `entries`, which stand under `keys`, with values. Raises every error that it finds."""
        result = self.mapping(entries, keys)
        Diagnostics(dict.fromkeys(self.errors)).raise_errors()
        return result

    def mapping(self, entries: Entries, keys: Keys) -> Entries:
        result = Entries(entries.place)
        for written, value in entries.items():
            place = entries.where(written)
            with self.errors.collect(place):
                role = Role.PATTERN if keys == ("each",) else Role.TEXT
                if (key := self.text(written, role, keys or (written,), place)) in result:
                    raise ProjectError(Code.DUPLICATE_NAME, f"The key '{key}' is there twice.", "Keep one.")
                new, spelling = self.value(value, entries.spellings.get(written), (*keys, key), place)
                result.put(key, new, place, spelling)
                if new != value:
                    result.written[key] = value
        return result

    def value(self, value: Any, spelling: str | None, keys: Keys, place: Place) -> tuple[Any, str | None]:
        """Return a value with its spelling."""
        role = self.role_of(keys)
        if role == Role.PROSE or not isinstance(value, Entries | list | str):
            return value, spelling
        if isinstance(value, Entries):
            return self.mapping(value, keys), None
        if isinstance(value, list):
            items = value if isinstance(value, Items) else items_of([(item, None, place) for item in value])
            found = zip(items, items.spellings, items.places, strict=True)
            return items_of([(*self.value(item, text, keys, where), where) for item, text, where in found]), None
        with self.errors.collect(place):
            whole = re.fullmatch(r"\$(\w+)", value) if role == Role.CONSTANT else None
            if whole and whole[1] not in self.variables.declared and keys[-1] != "values":
                self.variables.in_sql(value, place)
            whole = whole or PLACEHOLDER.fullmatch(value)
            if whole and whole[1] in self.variables.declared and self._takes_any_type(whole[1], role):
                self._check_secret(whole[1], keys)
                return _as_if_written(self.variables.value(whole[1]), place)
            value = self.text(value, role, keys, place)
        return value, value

    def _takes_any_type(self, name: str, role: Role) -> bool:
        """Whether a variable that is all of a value keeps its type there, and does not become text."""
        return role in (Role.TEXT, Role.CONSTANT) or (role == Role.PATTERN and self.variables.declared[name].is_list)

    def text(self, text: str, role: Role, keys: Keys, place: Place) -> str:
        self.warnings += unreplaced(text, role, keys[-1], place, self.variables)
        if role in (Role.SQL, Role.NATIVE_SQL):
            return self.variables.in_sql(text, place) if role == Role.SQL else text
        for name in names_in(text, self.variables):
            self._check_secret(name, keys)
        return filled(text, role, self.variables)

    def _check_secret(self, name: str, keys: Keys) -> None:
        if self.variables.declared[name].is_secret and _UNPRINTED.isdisjoint(keys):
            message = f"The secret variable '{name}' cannot stand in '{keys[-1]}', which reports show."
            raise ProjectError(Code.BAD_SETTING, message, "Use it in SQL, in options, or in the name of a table.")


def _as_if_written(value: Constant, place: Place) -> tuple[Any, str | None]:
    """Return a value and its spelling, as a project file would give them."""
    if isinstance(value, tuple):
        return items_of([(*_as_if_written(item, place), place) for item in value]), None
    if value is None:
        return None, None
    text = plain_text(value)
    return float(value) if isinstance(value, Decimal) else value if isinstance(value, int | float) else text, text


def items_of(found: Iterable[tuple[Any, str | None, Place]]) -> Items:
    """Return a list, given the value, the spelling and the place of each item."""
    items = Items()
    for value, spelling, place in found:
        items.add(value, place, spelling)
    return items
