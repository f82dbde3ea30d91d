"""Writes a source joint in either of its forms."""

import json
from contextlib import suppress
from dataclasses import replace
from io import StringIO
from itertools import count
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from headrace.errors import NOWHERE, Code, Diagnostics, ProjectError
from headrace.secrets import redact
from headrace.spec.documents import parse_yaml
from headrace.spec.joints.declarations import read_selection
from headrace.spec.joints.substitution import joint_with_values
from headrace.spec.model import SourceJoint
from headrace.spec.placeholders import names_in
from headrace.spec.variables import Variable, Variables
from headrace.sql.selection import SELF, Item, Star
from headrace.sql.selection_text import filter_text, item_text, select_text

_BODY_KEYS = ("sql", "columns", "filter", "limit")
_FIRST_NUMBER = 1_918_273_000


def convert(joint: SourceJoint, form: Literal["sql", "yaml"], variables: Variables) -> str:
    """Return the text of a source's file. Its variables stay variables."""
    # SQL is parsed with a number for each, which the file does not have.
    known = repr([joint.name, joint.settings, joint.settings.written])
    unused = (number for number in count(_FIRST_NUMBER) if str(number) not in known)
    numbers = dict(zip(variables.declared, unused, strict=False))
    body = joint.settings.without(*(key for key in joint.settings if key not in _BODY_KEYS))
    if body.written:
        if any(names_in(column, variables) for column in _named_columns(body.written.get("columns"))):
            message = f"A variable names a column of '{joint.name}', which SQL cannot say."
            raise ProjectError(Code.USAGE, message, "Keep the source as YAML.")
        for key, value in body.written.items():
            body.put(key, value, body.where(key))
        stand_ins = Variables({name: Variable(number, "integer") for name, number in numbers.items()})
        joint = replace(joint, selection=read_selection(joint_with_values(body, stand_ins, Diagnostics())))
    text = _text(joint, form)
    for name, number in numbers.items():
        text = text.replace(str(number), f"${name}")
    return text


def _named_columns(columns: Any) -> list[str]:
    """Return the names in a source's `columns`, as they were written."""
    entries = columns if isinstance(columns, list) else [columns]
    names = (name for entry in entries for name in (entry if isinstance(entry, dict) else [entry]))
    return [name for name in names if isinstance(name, str)]


def _text(joint: SourceJoint, form: Literal["sql", "yaml"]) -> str:
    keys: dict[str, Any] = {"name": joint.name, "type": "source"}
    settings = {**joint.settings, **joint.settings.written}
    keys |= json.loads(json.dumps({key: value for key, value in settings.items() if key not in _BODY_KEYS}))
    if redact(options := json.dumps(keys.get("options"), ensure_ascii=False)) != options:
        hint = "Move it to the catalog in profiles.yaml, where ${NAME} reads it from the environment."
        raise ProjectError(Code.USAGE, f"The options of '{joint.name}' hold a secret, which is never printed.", hint)
    if joint.table.table and "table" not in joint.settings.written:
        keys["table"] = joint.table.table
    selection = joint.selection
    if form == "sql":
        return "".join(f"-- rivet:{key}: {_one_line(value)}\n" for key, value in keys.items()) + select_text(selection)
    if selection.distinct or selection.order or selection.alias or selection.table != (SELF,):
        keys["sql"] = LiteralScalarString(select_text(selection))
    else:
        if [item_text(item) for item in selection.items] != ["*"]:
            keys["columns"] = [_column(item) for item in selection.items]
        keys |= {key: value for key, value in (("filter", filter_text(selection)), ("limit", selection.limit)) if value}
    writer, text = YAML(), StringIO()
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.width = 2**30
    writer.dump(keys, text)
    return text.getvalue()


def _one_line(value: object) -> str:
    if isinstance(value, str) and value.isprintable():
        with suppress(ProjectError):
            if parse_yaml(f"value: {value}", NOWHERE) == {"value": value}:
                return value
    return json.dumps(value, ensure_ascii=False)


def _column(item: Item | Star) -> str | dict[str, str]:
    return {item.name: item.expression.text} if isinstance(item, Item) and not item.is_plain else item_text(item)
