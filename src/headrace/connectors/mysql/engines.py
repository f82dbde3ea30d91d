"""Finds the tables under a view or query whose storage engine has no snapshots."""

import re

from headrace.connectors.mysql.connection import MySQLConnection
from headrace.sql.constants import mysql_text

WITH_SNAPSHOTS = ("InnoDB", "ROCKSDB")

_NAME = re.compile(r'`((?:[^`]|``)+)`|"([^"]+)"|([\w$]+)')
_TABLES = "SELECT table_schema, table_name, engine FROM information_schema.tables WHERE {}"
_VIEW = "SELECT view_definition FROM information_schema.views WHERE table_schema = {} AND table_name = {}"


def without_snapshots(connection: MySQLConnection, sql: str, database: str | None) -> tuple[str, str] | None:
    """Return the name and the engine of such a table that `sql` may read.

    Any word may be a table's name, in `database` or in one that another word names. A view whose definition is hidden
    from this user may read any table of its database.
    """
    seen: set[tuple[str, str]] = set()
    conditions = [_named_in(sql, database)]
    while conditions:
        for schema, table, engine in connection.rows(_TABLES.format(conditions.pop())):
            if engine and engine not in WITH_SNAPSHOTS:
                return f"{schema}.{table}", engine
            if not engine and (schema, table) not in seen:
                seen.add((schema, table))
                for (definition,) in connection.rows(_VIEW.format(mysql_text(schema), mysql_text(table))):
                    everything = f"table_schema = {mysql_text(schema)}"
                    conditions.append(_named_in(definition, schema) if definition else everything)
    return None


def _named_in(sql: str, database: str | None) -> str:
    words = {"".join(groups).replace("``", "`") for groups in _NAME.findall(sql)} | {*re.findall(r"[\w$]+", sql)}
    # The catalog cannot compare a character past U+FFFF, and no name has one.
    names = ", ".join(mysql_text(word) for word in sorted({*words, database or ""}) if max(word or " ") <= "\uffff")
    return f"table_schema IN ({names}) AND table_name IN ({names})"
