"""A result as the JSON that `--json` prints."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

from headrace.errors import Diagnostic
from headrace.run.results import Preview, Result
from headrace.secrets import redact


def to_json(result: Result, *, in_one_line: bool = False) -> str:
    if isinstance(result, Preview):
        from headrace.report.rows import json_rows

        columns = json.dumps(result.table.column_names)
        head = to_json(Result(diagnostics=result.diagnostics)).removesuffix("}").rstrip()
        return f'{head},\n  "columns": {columns},\n  "rows": [{", ".join(json_rows(result.table))}]\n}}'
    return json.dumps(_fields(result), default=_plain, indent=None if in_one_line else 2)


def to_stored_json(result: Result, format_number: int) -> str:
    """Return the JSON in one line, with the number of its stored format."""
    return json.dumps({"format": format_number, **_fields(result)}, default=_plain, separators=(",", ":")) + "\n"


def _plain(value: object) -> object:
    if isinstance(value, Diagnostic):
        return {name: getattr(value, name) for name in ("code", "severity", "message", "hint", "file", "line")}
    return _fields(value)


def _fields(value: object) -> dict[str, object]:
    assert is_dataclass(value)
    found: dict[str, Any] = {"ok": value.ok} if isinstance(value, Result) else {}
    found |= {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
    return found | {name: redact(found[name]) for name in ("sql", "request") if found.get(name)}
