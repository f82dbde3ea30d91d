"""A check becomes a joint whose SQL returns the rows that fail it."""

import re
from typing import Any, Literal

from headrace.errors import Code, Diagnostics, Place, ProjectError, suggest
from headrace.options import Options, parse_options
from headrace.secrets import masked
from headrace.spec.documents import Entries, Items, as_mapping, listed, parse_yaml
from headrace.spec.keys import check_known, entries_at, placed, read_span
from headrace.spec.model import CheckJoint, Rejects, Text
from headrace.spec.rejects import REJECTS_KEYS, read_rejects
from headrace.sql.expression import Expression
from headrace.sql.quoting import quote_name, quote_names, quote_text
from headrace.sql.selection import with_self_as
from headrace.sql.syntax import Syntax, Unparsable
from headrace.sql.vocabulary import VOLATILE

KEYS = {
    "not_null": ("columns",),
    "unique": ("columns",),
    "row_count": ("min", "max"),
    "accepted_values": ("column", "values"),
    "expression": ("sql",),
    "custom": ("sql",),
    "relationship": ("column", "to"),
    "freshness": ("column", "max_age"),
    "schema": ("columns",),
}
QUARANTINE = "quarantine"
SECTIONS = ASSERTIONS, AUDITS = "assertions", "audits"
_AGES = {"max_age_hours": "hours", "max_age_seconds": "seconds"}
OTHER_KEYS = ("name", "description", "expression", *_AGES)
"""Those that a check may have beside the ones of `CheckKeys`."""
_AFTER_COLON = re.compile(r"\s*(\w+)\s*:(.*)", re.DOTALL)
_ROW_WISE = ("not_null", "accepted_values", "expression", "relationship")
_CALL = re.compile(r"\s*(\w+)\s*(?:\((.*)\))?\s*(?:severity\s*[=:]\s*(\w+))?\s*", re.DOTALL)
_SQL_AND_KEYS = re.compile(
    r"(?:sql\s*=\s*)?(.*?)((?:,\s*(?:severity|catalog|table|max)\s*=\s*[^\s,()']+\s*)*)", re.DOTALL
)
_ARGUMENT = re.compile(r"""(?:'(?:[^']|'')*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|[^,])+""")


class QualityKeys(Options, frozen=True, kw_only=True):
    assertions: list[Any] | None = None
    audits: list[Any] | None = None


class CheckKeys(Options, frozen=True, kw_only=True):
    type: str
    severity: Literal["error", "warning", "quarantine"] = "error"
    columns: str | list[str] | dict[str, str] | None = None
    column: str | None = None
    min: int | None = None
    max: int | None = None
    values: list[str | int | float | bool | None] | None = None
    sql: str | None = None
    to: str | None = None
    max_age: str | None = None


def declared_checks(quality: object, place: Place, section: str = ASSERTIONS) -> list[Entries]:
    """The checks in `{assertions: [...]}`, or in just that list: mappings, or calls such as `not_null(id)`."""
    if isinstance(quality, Items):
        quality = quality if section == ASSERTIONS else None
    else:
        entries = as_mapping(quality, "'quality'", place)
        parse_options(QualityKeys, entries, "'quality'", entries.where)
        quality = entries.get(section)
    return [
        _from_call(value, where) if isinstance(value, str) else as_mapping(value, "A check", where)
        for value, where in placed(quality)
    ]


def _from_call(text: str, place: Place) -> Entries:
    named = _AFTER_COLON.fullmatch(text)
    call = _CALL.fullmatch(f"{named[1]}({named[2]})" if named else text)
    if call is None:
        raise ProjectError(Code.BAD_SYNTAX, "This is not a check.", "Write one such as not_null(id).", place)
    kind, inside = call[1], (call[2] or "").strip()
    entries = entries_at(place, type=kind, severity=call[3])
    if kind in ("expression", "custom"):
        parts = _SQL_AND_KEYS.fullmatch(inside)
        assert parts is not None
        is_quoted = re.fullmatch(r'"[^"]*\s[^"]*"' + r"|'[^']*\s[^']*'", parts[1])
        entries["sql"], inside = parts[1][1:-1] if is_quoted else parts[1], parts[2]
    for argument in _ARGUMENT.findall(inside):
        if named := re.fullmatch(r"\s*(\w+)\s*=(.*)", argument, re.DOTALL):
            text = named[2].strip()
            value = parse_yaml(text, place)
            entries.put(named[1], value, place, text if isinstance(value, int | float) else None)
        else:
            entries["columns"] = [*entries.get("columns", ()), argument.strip().strip('"')]
    return entries


def is_empty_check(entries: Entries) -> bool:
    """Whether it is a `row_count` or a `schema` with no keys, which Rivet takes."""
    return entries.get("type") in ("row_count", "schema") and entries.keys() <= {"type", "severity"}


def _in_own_keys(entries: Entries) -> Entries:
    """Return the keys of a check without its free text, and with Rivet's other spellings replaced."""
    own = entries.without("name", "description")
    for key, unit in _AGES.items():
        if key in own and own.get("type") == "freshness":
            age = f"{own.pop(key)} {unit}"
            if "max_age" in own and _length(str(own["max_age"]), own.place) != _length(age, own.place):
                raise ProjectError(Code.BAD_SETTING, f"'max_age' and '{key}' differ.", "Keep one.", own.where(key))
            own.put("max_age", age, own.where(key), age)
    if own.get("type") == "expression" and "expression" in own:
        condition = own.pop("expression")
        if own.setdefault("sql", condition) != condition:
            raise ProjectError(Code.BAD_SETTING, "'sql' and 'expression' differ.", "Keep one.", own.where("sql"))
    return own


def _length(age: str, place: Place) -> tuple[int, int]:
    """Return the months and microseconds of a `max_age`. A plain number counts seconds."""
    span = read_span(age, place)
    return span.months, int((span.number or 0) * 10**6) + span.nanoseconds // 1000


def build_check(entries: Entries, joint: str, number: int) -> CheckJoint:
    entries = _in_own_keys(entries)
    entries.keep_spelling("column", "max_age")
    name, settings, rejects = f"__{joint}.check{number}", entries, None
    if entries.get("severity") == QUARANTINE:
        entries = entries.without(*REJECTS_KEYS)
    keys = parse_options(CheckKeys, entries, "a check", entries.where)
    check_known("check", keys.type, KEYS, entries.place)
    if keys.severity == QUARANTINE:
        rejects = _quarantine(settings, keys, name)
    columns = (keys.column,) if keys.column else listed(keys.columns)
    _check_keys(entries, keys.type, columns)
    table = quote_name(joint)
    try:
        failing = _failing(keys, table, columns)
        sql = f"SELECT * FROM {table} WHERE {failing}" if failing else _showing(keys, table, columns, entries.place)
    except Unparsable as error:
        hint = "An 'expression' is one condition; 'custom' is one query that returns the failing rows."
        raise ProjectError(Code.BAD_SQL, f"The SQL of the check is not valid: {error}.", hint, entries.place) from error
    if rejects and (volatile := Syntax(sql).calls() & VOLATILE - {"error"}):
        message = f"The check calls {min(volatile)}(), so a row could both pass and fail it."
        raise ProjectError(Code.BAD_SETTING, message, "Compute the value as a column, and check that.", entries.place)
    return CheckJoint(
        name=name,
        place=entries.place,
        settings=settings,
        part_of=joint,
        query=Text(sql, entries.where("sql")),
        upstream=(joint,),
        subject=joint,
        kind=keys.type,
        title=f"{keys.type}({', '.join(columns) or masked(keys.sql or '').strip()[:80]})".removesuffix("()"),
        severity=keys.severity,
        types=keys.columns if isinstance(keys.columns, dict) else dict.fromkeys(columns),
        failing=failing,
        rejects=rejects,
    )


def _quarantine(entries: Entries, keys: CheckKeys, name: str) -> Rejects:
    if keys.type not in _ROW_WISE:
        message = f"The check {keys.type} does not judge each row on its own, so it cannot set rows aside."
        hint = f"Use the severity error or warning; or one of the checks {', '.join(_ROW_WISE)}."
        raise ProjectError(Code.BAD_SETTING, message, hint, entries.where("severity"))
    own = entries.without(*(key for key in entries if key not in REJECTS_KEYS))
    return read_rejects(own, name, "a check that quarantines")


def _check_keys(entries: Entries, kind: str, columns: tuple[str, ...]) -> None:
    wanted, problems = KEYS[kind], Diagnostics()
    given = {key for key, value in entries.items() if value is not None} - {"type", "severity"}
    if wanted[0] in ("column", "columns") and len(given & {"column", "columns"}) == 1 and columns:
        given = given - {"column", "columns"} | {"column" if wanted[0] == "column" and len(columns) == 1 else "columns"}
    for key in given - set(wanted):
        message = f"The check {kind} takes no '{key}'."
        problems.error(Code.UNKNOWN_KEY, message, suggest(key, wanted), entries.where(key))
    for key in wanted:
        if key not in given and not (kind == "row_count" and given):
            problems.error(Code.BAD_SETTING, f"The check {kind} needs '{key}'.", "Add it.", entries.place)
    if not columns and "columns" in given:
        problems.error(Code.BAD_SETTING, f"The check {kind} names no column.", "Add one.", entries.place)
    problems.raise_errors()


def _failing(keys: CheckKeys, table: str, columns: tuple[str, ...]) -> str | None:
    """Return the condition that a failing row meets; None unless the check is row-wise."""
    first = quote_name(columns[0]) if columns else ""
    match keys.type:
        case "not_null":
            return " OR ".join(f"{quote_name(column)} IS NULL" for column in columns)
        case "accepted_values":
            texts = (str(v).lower() if isinstance(v, bool) else str(v) for v in keys.values or () if v is not None)
            values = ", ".join(map(quote_text, texts))
            return f"{first} {f'NOT IN ({values})' if values else 'IS NOT NULL'}"
        case "relationship":
            other, dot, column = (keys.to or "").rpartition(".")
            other, column = (other, quote_name(column)) if dot else (column, first)
            partner = f"SELECT 1 FROM {quote_name(other)} AS __other WHERE __other.{column} = {table}.{first}"
            return f"{first} IS NOT NULL AND NOT EXISTS ({partner})"
        case "expression":
            return f"NOT ({Expression.parse(keys.sql or '').text})"
    return None


def _showing(keys: CheckKeys, table: str, columns: tuple[str, ...], place: Place) -> str:
    """Return the query of a check that is not row-wise. Any row of it shows a failure."""
    match keys.type:
        case "unique":
            names = quote_names(columns)
            return f"SELECT {names}, count(*) AS copies FROM {table} GROUP BY {names} HAVING count(*) > 1"
        case "row_count":
            limits = (f"count(*) {test} {n}" for test, n in (("<", keys.min), (">", keys.max)) if n is not None)
            return f"SELECT count(*) AS row_count FROM {table} HAVING {' OR '.join(limits)}"
        case "freshness":
            first, (months, microseconds) = quote_name(columns[0]), _length(keys.max_age or "", place)
            oldest = f"now() - (to_months({months}) + to_microseconds({microseconds}))"
            return f"SELECT max({first}) AS newest FROM {table} HAVING (max({first}) >= {oldest}) IS NOT TRUE"
        case "schema":
            return f"SELECT 1 AS one FROM {table}"
    return with_self_as(Syntax(keys.sql or ""), table)
