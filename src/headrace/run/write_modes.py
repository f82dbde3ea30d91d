"""Prepares rows for `merge` and `scd2`: one row for each key, and the columns of a version."""

from collections.abc import Sequence

import pyarrow as pa

from headrace.errors import Code, RunError, suggest
from headrace.plan.sinks import SinkPlan
from headrace.run.fingerprints import fingerprint
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.stream import EVERYTHING, ROW, ROWS, Rows
from headrace.run.workspace import Workspace
from headrace.sql.quoting import fold, quote_name, quote_names, quote_text


def rows_sql(sink: SinkPlan) -> str:
    """Return the SQL for a sink's rows. For `scd2` it adds a version's start, end and flag."""
    if (versions := sink.write.versions) is None:
        return EVERYTHING
    start, kept = "now()", "*"
    if column := sink.effective_column:
        problem = quote_text(f"A version cannot start at NULL, which the effective column '{column}' holds")
        start = f"coalesce({quote_name(column)}, error({problem}))"
        kept = f"* EXCLUDE ({quote_name(column)})" if column == versions.valid_from else kept
    return (
        f"SELECT {kept}, {start} AS {quote_name(versions.valid_from)}, "
        f"cast_to_type(NULL, {start}) AS {quote_name(versions.valid_to)}, "
        f"true AS {quote_name(versions.is_current)} FROM {ROWS}"
    )


def one_row_a_key(work: Workspace, sink: SinkPlan, rows: Rows) -> Rows:
    """Keep the latest row of each key, if the sink's mode needs that. Equal rows count as one; a tie is an error."""
    keys = [column_named(key, rows.schema) for key in sink.write.keys]
    if not sink.is_keyed:
        return rows
    latest_by = [name for name in sink.latest_by if name in rows.schema.names]
    engine, listed = work.scratch, quote_names(keys)
    numbered = NumberedRows(rows.spilled(), engine, work.session.now)
    hashes = engine.store(f"FROM {numbered.select(f'hash({listed}) AS hash')}")
    repeated = f"SELECT hash FROM {hashes} GROUP BY ALL HAVING count(*) > 1"
    if not len(shared := numbered.numbers(f"FROM {hashes} WHERE hash IN ({repeated})")):
        return numbered.rows()
    outputs = f"{quote_names(dict.fromkeys([*keys, *latest_by]))}, {fingerprint(list(rows.schema))} AS __hr_print"
    rivals = engine.store(f"FROM {numbered.select(outputs, RowFilter(only=shared))}")
    latest = f"SELECT * FROM {rivals} QUALIFY {recency(listed, latest_by)} = 1"
    winners = engine.store(f"SELECT min({ROW}) AS {ROW}, {listed} FROM ({latest}) GROUP BY {listed}, __hr_print")
    texts = ", ".join(f"coalesce(CAST({key} AS VARCHAR), 'NULL')" for key in map(quote_name, keys))
    if tied := engine.execute(f"SELECT {texts} FROM {winners} GROUP BY {listed} HAVING count(*) > 1 LIMIT 1"):
        shown = ", ".join(f"{key} = {value}" for key, value in zip(keys, tied[0], strict=True))
        why = f"and the same {', '.join(latest_by)}" if latest_by else "and no watermark says which is the latest"
        hint = "Make the key unique, deduplicate the rows first, or let a watermark column reach the sink."
        if work.session.pipeline.chains:
            hint = "Give the transform 'latest_data_columns', to say which row is the latest; or make the key unique."
        rivalry = f"Different rows for '{sink.joint.label}' have"
        error = RunError(Code.DUPLICATE_KEY, f"{rivalry} the key {shown}, {why}.", hint)
        raise error.outlined(f"{rivalry} the same {', '.join(keys)}, {why}.")
    return numbered.rows(RowFilter(without=numbered.numbers(f"FROM {rivals} ANTI JOIN {winners} USING ({ROW})")))


def recency(keys: str, latest_by: Sequence[str]) -> str:
    """Return SQL for the rank of a row among those of its key. It is 1 if none comes after it."""
    order = ", ".join(f"{quote_name(column)} DESC NULLS LAST" for column in latest_by)
    return f"rank() OVER (PARTITION BY {keys}{f' ORDER BY {order}' if order else ''})"


def column_named(name: str, schema: pa.Schema) -> str:
    """Return the rows' own spelling of a column's name. After Python, only the rows tell which columns there are."""
    known: dict[str, str] = {fold(found): found for found in reversed(schema.names)}
    if fold(name) not in known:
        raise RunError(Code.UNKNOWN_COLUMN, f"The rows have no column '{name}'.", suggest(name, schema.names))
    return known[fold(name)]
