"""`merge` and `scd2` take one row for each key: the latest, or an error."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import Code, RunError
from headrace.run.spool import EVERY_ROW, ROW, Choice, Spool
from headrace.sql.quoting import quote_name, quote_names


def one_row_a_key(spool: Spool, keys: Sequence[str], latest_by: Sequence[str], sink: str) -> Choice:
    """Rows that are equal in every column count as one."""
    engine, listed = spool.engine, quote_names(keys)
    twice = engine.store(f"SELECT {listed} FROM {spool.table(columns=keys)} GROUP BY ALL HAVING count(*) > 1")
    if not engine.execute(f"SELECT 1 FROM {twice} LIMIT 1"):
        return EVERY_ROW
    same = " AND ".join(f"r.{key} IS NOT DISTINCT FROM t.{key}" for key in map(quote_name, keys))
    rivals = engine.store(f"SELECT * FROM {spool.table()} AS r SEMI JOIN {twice} AS t ON {same}")
    winners = engine.store(
        f"SELECT min({ROW}) AS {ROW}, * EXCLUDE ({ROW}) FROM ({latest(rivals, listed, latest_by)}) GROUP BY ALL"
    )
    texts = ", ".join(f"CAST({key} AS VARCHAR)" for key in map(quote_name, keys))
    for values in engine.execute(f"SELECT {texts} FROM {winners} GROUP BY {listed} HAVING count(*) > 1 LIMIT 1"):
        raise duplicate_key(keys, values, latest_by, sink)
    return Choice(without=spool.numbers(f"FROM {rivals} ANTI JOIN {winners} USING ({ROW})"))


def latest(rows: str, keys: str, latest_by: Sequence[str]) -> str:
    """SQL for those of `rows` that no row of the same key comes after."""
    order = ", ".join(f"{quote_name(column)} DESC NULLS LAST" for column in latest_by)
    return f"SELECT * FROM {rows}" + f" QUALIFY rank() OVER (PARTITION BY {keys} ORDER BY {order}) = 1" * bool(order)


def duplicate_key(keys: Sequence[str], values: Sequence[object], latest_by: Sequence[str], sink: str) -> RunError:
    shown = ", ".join(f"{key} = {'NULL' if value is None else value}" for key, value in zip(keys, values, strict=True))
    why = f"and the same {', '.join(latest_by)}" if latest_by else "and no watermark says which is the latest"
    hint = "Make the key unique, deduplicate the rows first, or let a watermark column reach the sink."
    return RunError(Code.DUPLICATE_KEY, f"Different rows for '{sink}' have the key {shown}, {why}.", hint)
