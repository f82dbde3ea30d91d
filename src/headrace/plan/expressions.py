"""Digests of the SQL that computes each column of a sink, by which a later run tells that it has changed."""

from collections.abc import Iterable, Mapping
from hashlib import sha256

from headrace.plan.compile import Compiled
from headrace.sql.column_refs import ColumnRef, Formula, Origin
from headrace.sql.native import computed_columns
from headrace.sql.quoting import fold
from headrace.sql.syntax import tokenize


def expression_digests(
    compiled: Compiled, sink: str, branches: Mapping[ColumnRef, ColumnRef], dialects: Mapping[str, str | None]
) -> dict[str, str]:
    """Return a digest for each column of a sink, by folded name. `branches` are those of `Lineage`.

    Layout, comments, aliases and the names of joints do not count. A column that cannot be traced is left out.
    """
    outputs = {fold(name): ref for name, _, ref in compiled.joints[sink].query.result.columns}
    digests: dict[ColumnRef, str | None] = {}
    pending = list(outputs.values())
    while pending:
        ref = pending[-1]
        parts = (branches[ref],) if ref in branches else ref.formula or ref.text or ()
        if ref in digests:
            pending.pop()
        elif ref.base:
            digests[ref] = _of_column(compiled, ref.base, dialects.get(ref.base.source))
        elif missing := [part for part in parts if isinstance(part, ColumnRef) and part not in digests]:
            pending += missing
        else:
            digests[ref] = _of_formula(parts, digests)
    return {name: digest for name, ref in outputs.items() if (digest := digests[ref])}


def _of_column(compiled: Compiled, origin: Origin, dialect: str | None) -> str:
    source, name = compiled.joints[origin.source].source, fold(origin.column)
    query = source.joint.table.query if source else None
    return _digest([computed_columns(query, dialect).get(name, name) if query and dialect else name])


def _of_formula(parts: Formula, digests: Mapping[ColumnRef, str | None]) -> str | None:
    inner = [digests[part] for part in parts if isinstance(part, ColumnRef)]
    if not parts or None in inner:
        return None
    if len(parts) == len(inner) == 1:
        return inner[0]
    sql = "".join(part if isinstance(part, str) else f' "{digests[part]}" ' for part in parts)
    return _digest(token.text if token.kind == "string" else token.word for token in tokenize(sql))


def _digest(words: Iterable[str]) -> str:
    return sha256("\0".join(words).encode()).hexdigest()[:12]
