"""The variables of a project: their declarations under `vars`, their types, and the values that go over them."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal

from headrace import secrets
from headrace.classes import dataclass
from headrace.errors import NOWHERE, Code, Diagnostic, Diagnostics, Place, ProjectError, suggest
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, Items, as_mapping, parse_yaml
from headrace.spec.environment import expanded
from headrace.sql.constants import Constant, Scalar, plain_text
from headrace.sql.parameters import with_constants

Kind = Literal["text", "integer", "decimal", "float", "boolean", "date", "timestamp"]
NAME = "[A-Za-z_][A-Za-z0-9_]*"

_DAY = r"\d{4}-\d\d-\d\d"
_SPELLINGS: dict[Kind, tuple[str, str]] = {
    "integer": (r"[-+]?\d{1,38}", "a whole number"),
    "decimal": (r"[-+]?(?=[\d.]{1,38}$)(\d+\.?\d*|\.\d+)", "a number such as 1.5"),
    "float": (r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", "a number such as 1.5e3"),
    "boolean": ("true|false", "true or false"),
    "date": (_DAY, "a date such as 2025-01-31"),
    "timestamp": (
        rf"{_DAY}([T ]\d\d:\d\d(:\d\d(\.\d{{1,6}})?)?(Z|[-+]\d\d(:?\d\d)?)?)?",
        "a timestamp such as 2025-01-31 10:00:00",
    ),
    "text": ("[^\0\ud800-\udfff]*", "text in UTF-8, with no NUL"),
}
"""What each type takes, as a pattern and in words. Text that has no type gets the first that it fits."""


class VariableKeys(Options, frozen=True, kw_only=True):
    value: Any = None
    type: Kind | None = None
    secret: bool = False
    description: str | None = None


@dataclass(frozen=True)
class Variable:
    """A value of a type, or a list of such values."""

    value: Constant = field(repr=False)
    kind: Kind
    is_list: bool = False
    is_secret: bool = False
    unset: tuple[Diagnostic, ...] = ()
    """Why it has no value, such as an environment variable that is not set. That is an error only if it is used."""

    @property
    def texts(self) -> list[str]:
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        return [plain_text(value) for value in values if value is not None]


@dataclass(frozen=True)
class Variables:
    """Variables by name."""

    declared: Mapping[str, Variable] = field(default_factory=dict)

    def value(self, name: str) -> Constant:
        Diagnostics(self.declared[name].unset).raise_errors()
        return self.declared[name].value

    def in_sql(self, sql: str, place: Place, dialect: str = "duckdb") -> str:
        """Return `sql` with a constant for each `$name`."""
        return with_constants(sql, dialect, place, self.declared, self.value)

    def masked(self, text: str) -> str:
        """Return `text` without the values of the secret ones."""
        values = frozenset(text for found in self.declared.values() if found.is_secret for text in found.texts)
        return secrets.without_values(text, values)

    def holds_secret(self, text: str) -> bool:
        return self.masked(text) != text

    def under(self, declared: object, place: Place, problems: Diagnostics) -> "Variables":
        """Return these with the `vars` of a file over them. One that is declared again keeps its type and secrecy."""
        found, entries = dict(self.declared), Entries(place)
        with problems.collect():
            entries = as_mapping(declared, "'vars'", place)
        for name in entries:
            try:
                found[name] = _declared(name, entries, found.get(name))
            except ProjectError as error:
                reasons = tuple(problem.at(entries.where(name)) for problem in error.diagnostics)
                problems += reasons
                found[name] = Variable(None, "text", unset=reasons)
        return Variables(found)

    def overridden(self, given: Mapping[str, object], earlier: Diagnostics, *, declares: bool = False) -> "Variables":
        """Return these with the values of `--var` over them. With `declares`, a new name is a new variable.

        A mistake is raised with the `earlier` problems of the files, which may be its cause.
        """
        problems, found = Diagnostics(), dict(self.declared)
        for name, value in given.items():
            with problems.collect():
                if name not in found and not declares:
                    hint = suggest(str(name), found) if found else "Declare it under 'vars', with its default."
                    raise ProjectError(Code.UNKNOWN_NAME, f"There is no variable '{name}'.", hint)
                found[name] = _given(name, value, found.get(name))
        if problems:
            raise ProjectError.of([*problems, *earlier])
        return Variables(found)

    def flags(self, given: Mapping[str, object]) -> list[str]:
        """Return the `--var` flags that repeat `given`, for a hint. A value that cannot be shown is `...`."""
        flags = []
        for name in given:
            variable = self.declared[name]
            is_shown = variable.texts and not variable.is_secret
            flags += ["--var", f"{name}={','.join(variable.texts) if is_shown else '...'}"]
        return flags


def _declared(name: str, entries: Entries, earlier: Variable | None) -> Variable:
    keys, key = VariableKeys(), name
    if isinstance(entries[name], Entries):
        entries, key = entries[name], "value"
        keys = parse_options(VariableKeys, entries, f"the variable '{name}'", entries.where)
    value: Any = entries.get(key)
    unset = Diagnostics()
    if value is None and not entries.spellings.get(key):
        hint = f"Set it with --var {name}=VALUE, or give it a default. For NULL, write null."
        unset.error(Code.MISSING_VARIABLE, f"The variable '{name}' has no value.", hint, entries.where(key))
    is_list = isinstance(value, Items)
    items = value if is_list else [value]
    written = _as_written(items, value.spellings if is_list else [entries.spellings.get(key)])
    if earlier:
        kind = earlier.kind
    elif key in entries.times or not any(isinstance(item, str) for item in items):
        kind = _kind_of(written)
    else:
        kind = "text"
    is_secret = keys.secret or bool(earlier and earlier.is_secret)
    texts = [expanded(text, entries.where(key), unset) for text in written]
    variable = Variable(None, keys.type or kind, earlier.is_list if earlier else is_list, is_secret, tuple(unset))
    return _holding(name, variable, texts if is_list else texts[0])


def _as_written(items: Sequence[object], spellings: Sequence[str | None]) -> list[object]:
    """Return the text of each scalar but NULL, so that `1.10` keeps its zero."""
    return [item if item is None or text is None else text for item, text in zip(items, spellings, strict=True)]


def _given(name: str, value: object, earlier: Variable | None) -> Variable:
    keys = VariableKeys(value=value)
    if isinstance(value, Mapping):
        keys = parse_options(VariableKeys, value, f"the variable '{name}'")
        if "value" not in value:
            raise ProjectError(Code.BAD_SETTING, f"The variable '{name}' is given no 'value'.", "Add it.")
    value = keys.value
    if earlier is None:
        is_list = isinstance(value, list | tuple) or (isinstance(value, str) and bool(re.fullmatch(r"\[.*\]", value)))
        earlier = Variable(None, _kind_of(_items(value) if is_list else [value]), is_list)
    variable = Variable(None, keys.type or earlier.kind, earlier.is_list, keys.secret or earlier.is_secret)
    return _holding(name, variable, value)


def _holding(name: str, variable: Variable, given: object) -> Variable:
    """Return `variable` with a value, which must fit its type. No message shows the value."""
    if not (isinstance(name, str) and re.fullmatch(NAME, name)):
        hint = "Use letters, digits and underscores, with no digit first."
        raise ProjectError(Code.BAD_SETTING, f"'{name}' cannot name a variable.", hint)
    if given is None or variable.unset:
        return variable
    try:
        values = tuple(_typed(item, variable.kind) for item in (_items(given) if variable.is_list else [given]))
    except (ValueError, OverflowError):
        values = ()
    if not values:
        wanted = _SPELLINGS[variable.kind][1]
        wanted = f"one or more values with commas between them, each {wanted}" if variable.is_list else wanted
        kind = f"list of {variable.kind}" if variable.is_list else variable.kind
        message = f"The value of the variable '{name}' does not fit its type, {kind}."
        raise ProjectError(Code.BAD_SETTING, message, f"Give {wanted}. The type is that of its default, or its 'type'.")
    variable = replace(variable, value=values if variable.is_list else values[0])
    if variable.is_secret:
        secrets.remember_values(variable.texts)
    return variable


def _items(given: object) -> list[object]:
    """Return the items of a list, which as text is `a,b` or `[a, "b,c"]`."""
    if not isinstance(given, str):
        return list(given) if isinstance(given, list | tuple) else [given]
    if not given.startswith("["):
        return [item.strip() for item in given.split(",")] if given else []
    with suppress(ProjectError):
        if isinstance(items := parse_yaml(given, NOWHERE), Items):
            return _as_written(items, items.spellings)
    return []


def _text_of(value: object) -> str | None:
    return plain_text(value) if isinstance(value, str | int | float | Decimal | date) else None


def _kind_of(values: Sequence[object]) -> Kind:
    """Return the first type that all `values` fit. Digits that a number would change, such as `007`, are text."""
    texts = [_text_of(value) or "" for value in values if value is not None]
    if not texts or any(re.fullmatch(r"[-+]?(0\d+(\.\d*)?|[\d.]{39,})", text) for text in texts):
        return "text"
    fitting = (kind for kind in _SPELLINGS if all(_is_spelled_as(text, kind) for text in texts))
    return next(fitting, "text")


def _is_spelled_as(text: str, kind: Kind) -> bool:
    return bool(re.fullmatch(_SPELLINGS[kind][0], text, re.ASCII | re.IGNORECASE))


def _typed(given: object, kind: Kind) -> Scalar:
    """Return a value in the type `kind`. Raises ValueError."""
    if given is None:
        return None
    text = _text_of(Decimal(str(given)) if isinstance(given, float) and kind == "decimal" else given)
    if text is None or not _is_spelled_as(text, kind) or (kind == "float" and not math.isfinite(float(text))):
        raise ValueError(kind)
    if kind == "timestamp":
        moment = datetime.fromisoformat(text.upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment
    if kind == "decimal":
        return Decimal(text if re.search(r"\.\d", text) else f"{text.removesuffix('.')}.0")
    if kind == "boolean":
        return text.lower() == "true"
    if kind == "date":
        return date.fromisoformat(text)
    return int(text) if kind == "integer" else float(text) if kind == "float" else text
