"""What a joint may say about a lakehouse table."""

from collections.abc import Sequence

from headrace.contract import Options, TableRef, parse_options
from headrace.errors import Code, ProjectError


def check_reference(ref: TableRef, parts: Sequence[str], subject: str) -> None:
    """Refuse a query, options, and name `parts` that as folders would leave the catalog or enter a table's log."""
    if ref.query is not None or ref.function is not None:
        hint = "Name the table in `table`, and put the query in a SQL joint."
        raise ProjectError(Code.UNSUPPORTED, f"A joint on {subject} takes no `query` or `function`.", hint)
    parse_options(Options, ref.options, f"a joint on {subject}")
    for part in parts:
        if part in ("", ".", "..", "_delta_log", "_headrace") or {"/", "\0"} & set(part):
            hint = "Use plain names, which stay inside the catalog when they become folders."
            raise ProjectError(Code.BAD_SETTING, f"'{part}' cannot be part of the name of {subject}.", hint)
