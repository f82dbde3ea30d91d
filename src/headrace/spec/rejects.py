"""Reads where rows are to be set aside: `on_bad_row` of a source, and the same keys of a check that quarantines."""

from headrace.errors import Code, ProjectError
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.keys import read_row_limit
from headrace.spec.model import Rejects, SinkJoint, Text
from headrace.tables import TableRef, Write

ON_BAD_ROW = "on_bad_row"


class RejectsKeys(Options, frozen=True, kw_only=True):
    catalog: str
    table: str
    max: int | float | str | None = None


REJECTS_KEYS = RejectsKeys.__struct_fields__


def on_bad_row(source: Entries) -> Entries | None:
    """Return the keys under a source's `on_bad_row`, if it has that."""
    declared, place = source.get(ON_BAD_ROW), source.where(ON_BAD_ROW)
    if declared is None:
        return None
    if not isinstance(declared, dict):
        hint = f"No row is dropped without a trace. Write {ON_BAD_ROW}: {{catalog: NAME, table: rejects, max: 1%}}."
        raise ProjectError(Code.BAD_SETTING, f"'{ON_BAD_ROW}' must name the table for bad rows.", hint, place)
    return as_mapping(declared, f"'{ON_BAD_ROW}'", place)


def read_rejects(entries: Entries, owner: str, what: str = f"'{ON_BAD_ROW}'") -> Rejects:
    """Read the keys for the joint `owner`. `what` is what messages call them."""
    entries.keep_spelling("catalog", "table")
    keys = parse_options(RejectsKeys, entries, what, entries.where)
    table = SinkJoint(
        name=f"__{owner}.rejects",
        place=entries.place,
        settings=entries,
        part_of=keys.table,
        query=Text("", entries.place),
        catalog=keys.catalog,
        table=TableRef(keys.table),
        write=Write(),
    )
    return Rejects(table, read_row_limit(entries, "max"))
