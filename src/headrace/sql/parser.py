"""Asks DuckDB for its own syntax tree of a query, and for the SQL of such a tree."""

import os
import threading
from functools import cache, lru_cache

import duckdb
import msgspec

from headrace.errors import Code, ProjectError
from headrace.sql.database import cursor
from headrace.sql.nodes import Node
from headrace.sql.quoting import quote_text

MAX_NESTING = 200
MAX_CHAIN = 900
MAX_LENGTH = 4_000_000


class Unparsable(Exception):
    """The text is not what was asked for. The message completes a sentence that ends in a colon."""

    def __init__(self, problem: str, lines_down: int = 0) -> None:
        super().__init__(problem)
        self.lines_down = lines_down


def parse(sql: str) -> Node:
    """Return the tree of one query. Keys whose values are empty or the default are left out."""
    if "\0" in sql:
        raise Unparsable("it holds a NUL character", sql.count("\n", 0, sql.index("\0")))
    answer = msgspec.json.decode(_serialized(sql))
    if not answer["error"]:
        if len(answer.get("statements", ())) != 1:
            raise Unparsable("it is not one statement")
        tree: Node = answer["statements"][0]["node"]
        return tree
    message = answer["error_message"]
    if "Max expression depth" in message:
        raise over_limit(f"chains more than {MAX_CHAIN} operators")
    if message.startswith("Only SELECT"):
        raise Unparsable("it is not a plain query")
    raise Unparsable(" ".join(message.split())[:200], sql.encode().count(b"\n", 0, int(answer.get("position", 0))))


@lru_cache(maxsize=256)
def _serialized(sql: str) -> str:
    return _ask("tree_of", sql)


def sql_of(query: Node) -> str:
    """Return DuckDB's spelling of a query. It serves to ask for types: what runs is always the user's text."""
    document = msgspec.json.encode({"error": False, "statements": [{"node": query}]}).decode()
    return _ask("sql_of", document)


def _ask(statement: str, text: str) -> str:
    connection, lock = _connection(os.getpid())
    with lock:
        [(answer,)] = connection.execute(f"EXECUTE {statement}({quote_text(text)})").fetchall()
    return str(answer)


@cache
def _connection(process: int) -> tuple[duckdb.DuckDBPyConnection, threading.Lock]:
    """Return the connection that parses for this process. Prepared calls take a third of the time of others."""
    connection = cursor()
    options = "skip_null := true, skip_empty := true, skip_default := true"
    connection.execute(f"PREPARE tree_of AS SELECT json_serialize_sql(CAST($1 AS VARCHAR), {options})")
    connection.execute("PREPARE sql_of AS SELECT json_deserialize_sql(CAST($1 AS JSON))")
    return connection, threading.Lock()


def over_limit(problem: str) -> ProjectError:
    hint = "Flatten or split it. A long list of values can be a source of its own, to join with."
    return ProjectError(Code.OVER_LIMIT, f"This SQL {problem}, which is Headrace's limit.", hint)
