"""The top-level `schema_hints`, which give the hints of a table to each dataflow that reads it."""

from collections.abc import Mapping
from typing import Any

from headrace.errors import Code, Diagnostics, ProjectError
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries
from headrace.spec.keys import check_known, mappings, placed
from headrace.spec.substitution import items_of


class TableHintKeys(Options, frozen=True, kw_only=True):
    connection_name: str | None = None
    connection_id: str | None = None
    table_name: str
    schema_name: str | None = None
    hints: list[Any] | None = None


class TableHints:
    """The hints by connection, table and schema. `names` maps the name and the id of each connection to its name."""

    def __init__(self, declared: object, names: Mapping[str, str], problems: Diagnostics) -> None:
        self._tables: dict[tuple[str, str], dict[str, list[Entries]]] = {}
        for entries in mappings(declared, "An entry of 'schema_hints'", problems):
            with problems.collect(entries.place):
                entries.keep_spelling("connection_name", "connection_id", "table_name", "schema_name")
                keys = parse_options(TableHintKeys, entries, "the hints of a table", entries.where)
                if not (connection := keys.connection_name or keys.connection_id):
                    raise ProjectError(Code.BAD_SETTING, "These hints name no connection.", "Add 'connection_name'.")
                check_known("connection", connection, names, code=Code.UNKNOWN_NAME)
                schemas = self._tables.setdefault((names[connection], _folded(keys.table_name)), {})
                schemas.setdefault(_folded(keys.schema_name), []).append(entries)

    def add_to(self, transform: Entries, source: Entries) -> None:
        """Give a transform that has no hints those of its source's table. With no schema, any one schema fits."""
        if transform.get("schema_hints"):
            return
        schemas = self._tables.get((source["connection_name"], _folded(source.get("table"))), {})
        if not (schema := _folded(source.get("schema_name"))) and len(schemas) > 1:
            message = f"There are hints for '{source['table']}' in several schemas, and the source names none."
            raise ProjectError(Code.AMBIGUOUS, message, "Add 'schema_name' to the source.", source.where("table"))
        groups = schemas.get(schema, []) if schema else next(iter(schemas.values()), [])
        if hints := [(hint, None, place) for group in groups for hint, place in placed(group.get("hints"))]:
            transform.put("schema_hints", items_of(hints), groups[0].where("hints"))


def _folded(name: str | None) -> str:
    return (name or "").strip().casefold()
