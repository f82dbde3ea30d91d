"""`merge` and `scd2` take one row for each key: the latest, or an error."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.errors import Code, RunError
from headrace.run.incremental.ledger import fingerprint
from headrace.run.rows import ROW
from headrace.run.spool import EVERY_ROW, Choice, Spool
from headrace.sql.quoting import quote_name, quote_names


def one_row_a_key(spool: Spool, keys: Sequence[str], latest_by: Sequence[str], sink: str) -> Choice:
    """Rows that are equal in every column count as one."""
    engine, listed = spool.engine, quote_names(keys)
    hashes = engine.store(f"FROM {spool.select(f'hash({listed}) AS hash')}")
    shared = spool.numbers(f"FROM {hashes} WHERE hash IN (SELECT hash FROM {hashes} GROUP BY ALL HAVING count(*) > 1)")
    if not len(shared):
        return EVERY_ROW
    outputs = f"{quote_names(dict.fromkeys([*keys, *latest_by]))}, {fingerprint(list(spool.schema))} AS __print"
    rivals = engine.store(f"FROM {spool.select(outputs, Choice(only=shared))}")
    winners = engine.store(
        f"SELECT min({ROW}) AS {ROW}, {listed} FROM ({latest(rivals, listed, latest_by)}) GROUP BY {listed}, __print"
    )
    texts = ", ".join(f"coalesce(CAST({key} AS VARCHAR), 'NULL')" for key in map(quote_name, keys))
    for values in engine.execute(f"SELECT {texts} FROM {winners} GROUP BY {listed} HAVING count(*) > 1 LIMIT 1"):
        shown = ", ".join(f"{key} = {value}" for key, value in zip(keys, values, strict=True))
        why = f"and the same {', '.join(latest_by)}" if latest_by else "and no watermark says which is the latest"
        hint = "Make the key unique, deduplicate the rows first, or let a watermark column reach the sink."
        raise RunError(Code.DUPLICATE_KEY, f"Different rows for '{sink}' have the key {shown}, {why}.", hint)
    return Choice(without=spool.numbers(f"FROM {rivals} ANTI JOIN {winners} USING ({ROW})"))


def latest(rows: str, keys: str, latest_by: Sequence[str]) -> str:
    """SQL for those of `rows` that no row of the same key comes after."""
    order = ", ".join(f"{quote_name(column)} DESC NULLS LAST" for column in latest_by)
    return f"SELECT * FROM {rows}" + f" QUALIFY rank() OVER (PARTITION BY {keys} ORDER BY {order}) = 1" * bool(order)
