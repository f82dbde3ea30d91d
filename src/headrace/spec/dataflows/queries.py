"""A `query` on Delta or Iceberg, which the engine runs: a source for each of its tables, and a SQL joint."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from headrace.errors import Code, Place, ProjectError
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.model import Joint, SourceJoint, SqlJoint, Text, Watermark
from headrace.spec.variables import Variables
from headrace.sql.quoting import fold, quote_name
from headrace.sql.selection import Selection, Star
from headrace.sql.syntax import Syntax, Unparsable
from headrace.sql.table_refs import with_tables_renamed
from headrace.tables import TableRef

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|--.*|/\*(?s:.*?)\*/|`((?:[^`]|``)*)`""")


def query_joints(source: SourceJoint, connection: NamedConnection, variables: Variables) -> list[Joint]:
    """Return the joints that stand for a source with a query. The last has its name, and applies its filter.

    Its watermark goes to the table that it names, or else to the first one of the query.
    """
    place, own = source.where("query"), replace(source.table, query=None)
    sql = variables.in_sql(source.table.query or "", place)
    syntax, tables = _over_joints(sql, place, source.name, own, connection.qualifiers)
    sql, whole = syntax.body(), replace(source, selection=Selection((Star(source.place),)))
    first = replace(whole, watermark=source.watermark and _unaliased(source.watermark, syntax))
    joints: list[Joint] = []
    for name, table in tables.items():
        plain = replace(whole, watermark=None, rejects=None) if joints else first
        joints.append(replace(plain, name=name, table=connection.qualified(table)))
    step = partial(SqlJoint, place=place, settings=source.settings, part_of=source.part_of)
    watermarks = source.watermark.columns if source.watermark else ()
    whole_query = step(name=source.name, query=Text(sql, place), watermarks=watermarks)
    if not (conjuncts := source.selection.filter):
        return [*joints, whole_query]
    unfiltered = replace(whole_query, name=f"{source.name}.0")
    condition = " AND ".join(f"({conjunct.expression.text})" for conjunct in conjuncts)
    filtered = Text(f"SELECT * FROM {quote_name(unfiltered.name)} WHERE {condition}", conjuncts[0].place)
    return [*joints, unfiltered, step(name=source.name, query=filtered)]


def _over_joints(
    sql: str, place: Place, prefix: str, own: TableRef, qualifiers: Sequence[str]
) -> tuple[Syntax, dict[str, TableRef]]:
    """Return the query over joints, and the table of each. The first is the source's `own`, if the query reads it.

    `qualifiers` are the catalog and the database of the connection, which a name may start with.
    """
    keys: dict[tuple[str | None, str | None], str] = {}

    def joint_for(parts: Sequence[str]) -> str:
        *above, table = parts
        for qualifier in qualifiers:
            above = above[1:] if above and fold(above[0]) == fold(qualifier) else above
        if fold(table) == fold(own.table or "") and not (own.namespace and above and above[-1] != own.namespace):
            key = own.namespace, own.table
        elif len(above) > 1:
            message = f"The query reads '{'.'.join(parts)}', which is outside its connection."
            raise ProjectError(Code.NO_TABLE, message, "Name a table as TABLE or SCHEMA.TABLE.", place)
        else:
            key = (above[0] if above else own.namespace), table
        return keys.setdefault(key, f"{prefix}.{len(keys) + 1}")

    try:
        syntax = with_tables_renamed(Syntax(_without_backticks(sql)), joint_for)
    except Unparsable as error:
        message = f"The query is not one valid SELECT: {error}."
        raise ProjectError(Code.BAD_SQL, message, "Write it in DuckDB SQL.", place.down(error.lines_down)) from error
    if not keys:
        raise ProjectError(Code.BAD_SQL, "The query reads no table.", "Name one of its connection in FROM.", place)
    ordered = sorted(keys, key=lambda key: key != (own.namespace, own.table))
    return syntax, {keys[key]: TableRef(key[1], key[0]) for key in ordered}


def _unaliased(watermark: Watermark, query: Syntax) -> Watermark:
    """Return the watermark with the names that its columns have before the query renames them."""
    plain = (item for item in query.tree.get("select_list", ()) if item["class"] == "COLUMN_REF")
    before = {fold(item.get("alias", "")): item["column_names"][-1] for item in plain}
    return replace(watermark, columns=tuple(before.get(fold(name), name) for name in watermark.columns))


def _without_backticks(sql: str) -> str:
    """Quote names as DuckDB does, where they are quoted as Spark does."""
    return _QUOTED.sub(lambda found: found[0] if found[1] is None else quote_name(found[1].replace("``", "`")), sql)
