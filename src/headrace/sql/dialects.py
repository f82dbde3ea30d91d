"""Translates a query from another dialect into DuckDB's."""

from sqlglot import Dialect, ErrorLevel, exp, parse
from sqlglot.errors import ParseError, SqlglotError

from headrace.errors import Code, Place, ProjectError


def in_duckdb(sql: str, dialect: str, place: Place) -> str:
    """Return the query in DuckDB's SQL. A `$name` stays as it is. What has no translation is an error."""
    try:
        statements = [tree for tree in parse(sql, read=dialect) if tree and not isinstance(tree, exp.Semicolon)]
        return ";\n".join(tree.sql("duckdb", unsupported_level=ErrorLevel.RAISE, comments=False) for tree in statements)
    except SqlglotError as error:
        problem, lines_down = str(error), 0
        if isinstance(error, ParseError) and error.errors:
            problem, lines_down = error.errors[0]["description"], error.errors[0]["line"] - 1
        message = f"The SQL cannot be translated from {dialect}: {problem.rstrip('.')}."
        hint = "Correct it; or write it in DuckDB's SQL, and remove 'dialect'."
        raise ProjectError(Code.BAD_SQL, message, hint, place.down(lines_down)) from error


def dialect_names() -> list[str]:
    return sorted(filter(None, Dialect.classes))


def is_dialect(name: str) -> bool:
    return name.isidentifier() and Dialect.get(name) is not None
