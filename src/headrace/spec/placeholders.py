"""Puts values in place of each `${name}` in text that is not SQL, and warns of what only looks like a variable."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from urllib.parse import quote

from headrace import secrets
from headrace.errors import Code, Diagnostic, Place, ProjectError, warning
from headrace.spec.variables import NAME, Variables
from headrace.sql.constants import plain_text

PLACEHOLDER = re.compile(rf"\$\{{({NAME})\}}")

_LOOKALIKES = (
    (re.compile(r"\$\{[\s{]*([A-Za-z_][\w.]*)[^}\n]*\}"), "${{{}}}"),
    (re.compile(r"'\$([A-Z][A-Z0-9_]+)'"), "${}"),
    # Not a nested array, such as '{{a,b},{c,d}}'.
    (re.compile(r"(?<!\$)\{\{\s*([A-Za-z_][\w.]*)\s*(?:[(|][^{}\n]*)?\}\}"), "{{{{ {} }}}}"),
)
"""Each pattern, with the form in which a message shows the name. A default is left out, as it may be a secret."""
_IN_QUOTES = re.compile(rf"'[%_]?\$(?![A-Z][A-Z0-9_]+')({NAME})[%_]?'")
_OF_A_PATH = re.compile("(?i)(sqlite|duckdb|file|s3|delta|iceberg)[+\\w]*://")
"""Such a URL has no escapes."""
_WITHOUT_BRACES = re.compile(rf"\$({NAME})")


class Role(Enum):
    """What the text under a key is, which decides how a variable enters it."""

    SQL = auto()
    NATIVE_SQL = auto()
    COLUMN = auto()
    """An entry of a source's `columns`: a name, or SQL."""
    CONSTANT = auto()
    """A value such as `limit`, which may be written as in SQL too."""
    TABLE = auto()
    TEMPLATE = auto()
    """`to_table`, which is a table's name with fields."""
    PATTERN = auto()
    PATH = auto()
    URL = auto()
    URL_PATH = auto()
    TEXT = auto()
    PROSE = auto()


def filled(text: str, role: Role, variables: Variables) -> str:
    """Return `text` with the value of each declared variable. What a value holds is not looked at again."""

    def value_for(found: re.Match[str]) -> str:
        if (name := found[1]) not in variables.declared:
            return found[0]
        value = variables.value(name)
        if value is None or isinstance(value, tuple):
            message = f"The variable '{name}' is {'NULL' if value is None else 'a list'}, so it cannot be part of text."
            raise ProjectError(Code.BAD_SETTING, message, f"Give it one value, as with --var {name}=VALUE.")
        return _as_a_part(plain_text(value), name, role, found)

    result = PLACEHOLDER.sub(value_for, text)
    used = (variables.declared[name] for name in names_in(text, variables))
    if any(variable.is_secret for variable in used) and not variables.holds_secret(result):
        # A short value is masked only as a whole word, which here it is not.
        secrets.remember_values([result])
    return result


def in_an_argument(text: str, variables: Variables, role: Role | None = None) -> str:
    """Return a table of a copy with its values; with no `role`, its FROM or TO."""
    for name in names_in(text, variables):
        if variables.declared[name].is_secret:
            message = f"The secret variable '{name}' cannot name a place or a table, which reports show."
            raise ProjectError(Code.USAGE, message, "Use it in a filter, a column or an option.")
    return filled(text, role or (Role.URL if "://" in text else Role.PATH), variables)


def names_in(text: str, variables: Variables) -> list[str]:
    return [name for name in PLACEHOLDER.findall(text) if name in variables.declared]


def _as_a_part(value: str, name: str, role: Role, found: re.Match[str]) -> str:
    """Return a value for a name, a path or a URL, of which it must not change the other parts."""
    is_first, is_whole = found.start() == 0, found[0] == found.string
    is_base = is_whole or (is_first and role != Role.URL_PATH and found.string[found.end()] == "/")
    if role in (Role.PATH, Role.URL, Role.URL_PATH) and is_base and value:
        return value
    is_url = role in (Role.URL, Role.URL_PATH) and not _OF_A_PATH.match(found.string)
    if role in (Role.TEXT, Role.CONSTANT) or (role == Role.PATTERN and is_whole):
        return value
    if is_url:
        refused = r"^\.{0,2}$" if "?" not in found.string[: found.start()] else None
    elif is_whole:
        refused = r"^$|^[/~]|(^|/)\.\.?(/|$)|[*?{}\\]"
    else:
        refused = r'^\.?$|\.\.|[/\\*?\[\]{}"]' + (r"|\." if role in (Role.TEMPLATE, Role.PATTERN) else "")
    if refused and re.search(refused, value):
        raise leaves_its_part(name)
    return quote(value, safe="") if is_url else value


def leaves_its_part(name: str) -> ProjectError:
    message = f"The value of the variable '{name}' cannot be part of this name or path."
    hint = "It must not be empty, or hold a wildcard, a quote or a brace, or lead to another folder or schema."
    return ProjectError(Code.BAD_SETTING, message, hint)


def unreplaced(text: str, role: Role, key: str, place: Place, variables: Variables) -> Iterator[Diagnostic]:
    """Yield a warning for each thing in `text` that looks like a variable, and stays as it is."""
    is_sql = role in (Role.SQL, Role.NATIVE_SQL)
    misspelled = _IN_QUOTES if is_sql else _WITHOUT_BRACES
    for pattern, form in (*_LOOKALIKES, (misspelled, "${}")):
        for found in pattern.finditer(text):
            name, is_declared = found[1], found[1] in variables.declared
            is_replaced = is_declared and not is_sql and PLACEHOLDER.fullmatch(found[0])
            if is_replaced or (pattern is misspelled and not is_declared):
                continue
            hint = f"write ${name}, with no quotes or braces around it" if is_sql else f"write ${{{name}}}"
            if is_declared:
                hint = f"For the variable, {hint}."
            else:
                hint = f"For a variable, declare it under 'vars', where it may read the environment, and {hint}."
            message = f"{form.format(name)} in '{key}' is not replaced: the text is taken as it is."
            where = place.down(text.count("\n", 0, found.start())) if place.file else place
            yield warning(Code.TAKEN_LITERALLY, message, hint, where)
