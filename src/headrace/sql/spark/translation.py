"""The way in: one query's text to Spark's."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from headrace.sql.spark.refusal import Refused


def translate(
    sql: str,
    tables: Mapping[str, tuple[str, Sequence[tuple[str, str]]]],
    types_of: Callable[[str], list[str] | None],
    now: datetime,
    *,
    value_of: Callable[[str], str | None],
) -> str:
    raise Refused("this query")
