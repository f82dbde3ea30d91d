"""Gives the keys of a joint, a check or a replication the values of their variables."""

from typing import Any

from headrace.errors import Code, Diagnostics, Place, ProjectError
from headrace.spec.documents import Entries
from headrace.spec.joints.checks import AUDITS, declared_checks
from headrace.spec.joints.declarations import is_sql_column
from headrace.spec.placeholders import Role
from headrace.spec.substitution import Keys, Substitution, items_of
from headrace.spec.variables import Variables
from headrace.sql.quoting import quote_name

_OF_A_JOINT = {
    **dict.fromkeys(("sql", "filter", "quality.sql"), Role.SQL),
    **dict.fromkeys(("query", "native_filter"), Role.NATIVE_SQL),
    **dict.fromkeys(("limit", "quality.min", "quality.max", "quality.values"), Role.CONSTANT),
    **dict.fromkeys(("tables", "exclude"), Role.PATTERN),
    "columns": Role.COLUMN,
    **dict.fromkeys(("table", "on_bad_row.table", "quality.table"), Role.TABLE),
    "to_table": Role.TEMPLATE,
    "options.path": Role.URL_PATH,
    "description": Role.PROSE,
}


def joint_with_values(entries: Entries, variables: Variables, warnings: Diagnostics) -> Entries:
    """Return the keys of a joint, with values. Its checks stay as they are, and so does SQL for a database."""
    return _WithoutChecks(variables, warnings).whole(entries)


def check_with_values(entries: Entries, variables: Variables, warnings: Diagnostics) -> Entries:
    return _OfAJoint(variables, warnings).whole(entries, ("quality",))


def replication_with_values(entries: Entries, variables: Variables, warnings: Diagnostics) -> Entries:
    """Return the keys of a replication and of its checks, with values."""
    return _OfAJoint(variables, warnings).whole(entries)


def _in_one_table(keys: Keys) -> Keys:
    """Return `keys` as a joint would have them, where they lead into an entry of a replication's `each`."""
    return keys[2:] if keys[0] == "each" else keys


class _OfAJoint(Substitution):
    def role_of(self, keys: Keys) -> Role:
        keys = _in_one_table(keys)
        return Role.SQL if len(keys) == 2 and keys[0] == "columns" else _OF_A_JOINT.get(".".join(keys), Role.TEXT)

    def value(self, value: Any, spelling: str | None, keys: Keys, place: Place) -> tuple[Any, str | None]:
        if _in_one_table(keys) != ("quality",):
            return super().value(value, spelling, keys, place)
        if audits := declared_checks(value, place, AUDITS):
            message, hint = "A replication takes no audits.", "Make them assertions, or give the table a sink."
            raise ProjectError(Code.BAD_SETTING, message, hint, audits[0].place)
        checks = declared_checks(value, place)
        return items_of([(self.mapping(check, keys), None, check.place) for check in checks]), None

    def text(self, text: str, role: Role, keys: Keys, place: Place) -> str:
        """In `columns`, `$x` is a variable if one is declared, and else the name of a column."""
        if role != Role.COLUMN:
            return super().text(text, role, keys, place)
        if is_sql_column(text) or (text.startswith("$") and text[1:] in self.variables.declared):
            return super().text(f"SELECT {text}", Role.SQL, keys, place).removeprefix("SELECT ")
        name = super().text(text, Role.TEXT, keys, place)
        return text if name == text else quote_name(name)


class _WithoutChecks(_OfAJoint):
    def value(self, value: Any, spelling: str | None, keys: Keys, place: Place) -> tuple[Any, str | None]:
        return (value, spelling) if keys == ("quality",) else super().value(value, spelling, keys, place)
