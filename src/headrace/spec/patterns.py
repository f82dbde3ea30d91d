"""Chooses among the tables of a catalog by patterns such as `sales.*`."""

import re
from collections.abc import Sequence
from functools import cached_property

from headrace.classes import dataclass
from headrace.errors import NOWHERE, Code, Place, ProjectError, suggest
from headrace.tables import ListedTable

_QUOTED = r'"(?:[^"]|"")*"'
_PART = rf'(?:{_QUOTED}|[^."])+'


@dataclass(frozen=True)
class Pattern:
    """`table` or `schema.table`, in any case. `*` is any text and `?` one character, unless in double quotes."""

    text: str
    place: Place = NOWHERE

    @property
    def is_name(self) -> bool:
        """Whether it names a table in full, with no wildcard."""
        return not re.search(r"[*?]", re.sub(_QUOTED, "", self.text))

    def matches(self, table: ListedTable) -> bool:
        """Whether the pattern fits the table's name, with or without its schema, or the name of its file."""
        if table.namespace is None:
            return any(self._whole.fullmatch(name) for name in (table.name, table.table))
        if self._parts is None:
            return bool(self._whole.fullmatch(table.name))
        return bool(self._parts[0].fullmatch(table.namespace) and self._parts[1].fullmatch(table.name))

    def among(self, tables: Sequence[ListedTable], what: str) -> list[ListedTable]:
        """Return the tables that it matches, and raise if there is none. `what` describes `tables`."""
        if not (found := list(filter(self.matches, tables))):
            hint = suggest(self.text, (str(table) if self._parts else table.name for table in tables))
            raise ProjectError(Code.UNKNOWN_NAME, f"'{self.text}' matches none of {what}.", hint, self.place)
        # Of tables that differ only in case, a name means the one that is spelled so.
        spelled = re.sub(_QUOTED, lambda quoted: _unquoted(quoted[0]), self.text)
        return [table for table in found if self.is_name and spelled in (table.name, str(table))] or found

    def select(self, tables: Sequence[ListedTable], what: str) -> list[ListedTable]:
        """As `among`; but a view must be named in full, and a table outside the catalog's schema with its schema."""
        found = self.among([table for table in tables if table.is_in_scope or self._parts], what)
        if chosen := [table for table in found if self.is_name or not table.is_view]:
            return chosen
        hint = f"A view is taken only when it is named in full, such as '{found[0]}'."
        raise ProjectError(Code.UNKNOWN_NAME, f"'{self.text}' matches only views.", hint, self.place)

    @cached_property
    def _whole(self) -> re.Pattern[str]:
        return _compiled(self.text)

    @cached_property
    def _parts(self) -> tuple[re.Pattern[str], re.Pattern[str]] | None:
        """Those of the schema and of the table; None if it names no schema."""
        found = re.fullmatch(rf"((?>{_PART}))\.(.+)", self.text, re.DOTALL)
        return (_compiled(found[1]), _compiled(found[2])) if found else None


def _compiled(text: str) -> re.Pattern[str]:
    def piece(found: re.Match[str]) -> str:
        if len(found[0]) > 1 and found[0].startswith('"'):
            return re.escape(_unquoted(found[0]))
        return {"*": ".*", "?": "."}.get(found[0][0], re.escape(found[0]))

    return re.compile(re.sub(rf"{_QUOTED}|\*+|.", piece, text, flags=re.DOTALL), re.IGNORECASE | re.DOTALL)


def _unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"')
