"""Checks a mapping from a project file against a model, and reports every problem in it."""

import re
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from typing import TypeVar, get_args

import msgspec

from headrace.errors import NOWHERE, Code, Diagnostics, Place
from headrace.synonyms import suggest_word


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every model of options. Subclasses repeat `frozen=True, kw_only=True`."""


T = TypeVar("T", bound=Options)

_WORDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false", "array": "a list"}
_WORDS |= {"object": "a mapping", "null": "nothing"}


def parse_options(
    model: type[T], given: Mapping[str, object], owner: str, place: Callable[[str], Place] = lambda _: NOWHERE
) -> T:
    """`owner` names what the options belong to, such as "a postgres catalog". `place` finds the line of a key.

    Text is accepted for numbers and booleans, as that is all an environment variable can hold.
    """
    fields = _fields(model)
    problems = Diagnostics()
    values = {}
    for key, value in given.items():
        if key not in fields:
            hint = suggest_word(str(key), fields)
            problems.error(Code.UNKNOWN_KEY, f"'{key}' is not a key of {owner}.", hint, place(key))
            continue
        try:
            values[fields[key].name] = msgspec.convert(value, fields[key].type, strict=False)
        except msgspec.ValidationError as error:
            code = Code.UNKNOWN_KEY if "unknown field" in str(error) else Code.BAD_SETTING
            message = f"'{key}' of {owner} is not valid: {_plain(str(error), key)}."
            hint = "Put the value in quotes if it is meant as text." if "`str" in str(error) else f"Correct '{key}'."
            if "Invalid enum value" in str(error) and (choices := _choices(fields[key].type)):
                hint = f"Use one of: {', '.join(choices)}."
            if (unknown := re.search("unknown field `(.*?)`$", str(error))) and (inner := _keys(fields[key].type)):
                hint = suggest_word(unknown[1], inner)
            problems.error(code, message, hint, place(key))
    for key, field in fields.items():
        if field.required and key not in given:
            problems.error(Code.BAD_SETTING, f"'{key}' is missing from {owner}.", f"Add '{key}'.", place(key))
    problems.raise_errors()
    return model(**values)


@cache
def _fields(model: type[Options]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(model)}


def _keys(kind: object) -> list[str]:
    """Return the keys of a model, which may be optional."""
    if isinstance(kind, type) and issubclass(kind, Options):
        return list(_fields(kind))
    return [key for part in get_args(kind) for key in _keys(part)]


def _choices(kind: object) -> list[str]:
    if isinstance(kind, type) and issubclass(kind, Enum):
        return [str(member.value) for member in kind]
    return [kind] if isinstance(kind, str) else [choice for part in get_args(kind) for choice in _choices(part)]


def _plain(message: str, key: str) -> str:
    def words(match: re.Match[str]) -> str:
        kinds = match[1].split(" | ")
        if not all(kind in _WORDS for kind in kinds):
            return f"'{match[1].replace('$', key, 1)}'"
        return " or ".join(_WORDS[kind] for kind in kinds if kind != "null" or len(kinds) == 1)

    return re.sub(r"`([^`]*)`", words, message[0].lower() + message[1:])
