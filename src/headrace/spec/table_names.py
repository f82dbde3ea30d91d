"""`to_table`: the name that a replication gives each table in its sink."""

import re

from headrace.classes import dataclass
from headrace.errors import Code, Place, ProjectError
from headrace.spec.documents import Entries
from headrace.sql.quoting import quote_name, split_name
from headrace.tables import ListedTable

PATH_CATALOGS = ("filesystem", "delta", "iceberg")
"""The types of catalog in which the name of a table is part of a path."""

_FIELD = re.compile(r"\{(table|schema)\}")


@dataclass(frozen=True)
class TableTemplate:
    """A name with `{table}` and `{schema}` in it. Whatever a table is called, that stays one part of the name."""

    text: str
    place: Place
    is_path: bool

    @classmethod
    def of(cls, keys: Entries, *, is_path: bool) -> "TableTemplate":
        text, place = keys.get("to_table") or "{table}", keys.where("to_table")
        if unknown := re.search(r"\{\w*\}?|\}", _FIELD.sub("", text)):
            hint = "It takes {table} and {schema}."
            raise ProjectError(Code.BAD_SETTING, f"'{unknown[0]}' means nothing in the name '{text}'.", hint, place)
        return cls(text, place, is_path)

    def name_for(self, table: ListedTable) -> str:
        """Return the `table` of the sink."""
        if table.namespace is None and "{schema}" in self.text:
            message = f"'{table}' is in no schema, so it has no name by '{self.text}'."
            raise ProjectError(Code.BAD_SETTING, message, "Leave {schema} out.", self.place)
        values = {"table": table.name, "schema": table.namespace or ""}
        if self.is_path:
            return _FIELD.sub(lambda field: _in_a_path(values[field[1]]), self.text)
        parts = (_FIELD.sub(lambda field: values[field[1]], part) for part in split_name(self.text))
        return ".".join(quote_name(part) if re.search('[."]', part) else part for part in parts)


def _in_a_path(name: str) -> str:
    """Replace what would make a folder, an extension, a wildcard or a URL's escape or end."""
    return re.sub(r"[%./\\*?#]", "_", name)
