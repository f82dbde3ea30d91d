"""Finds the watermarks by which dataflows follow the destinations of others.

In DataCoolie that is often one of its system columns. A table that it has filled keeps those, so new rows would get
NULL there, and the follower would never read them.
"""

import posixpath
from collections.abc import Iterator, Mapping

from headrace.errors import Code, Diagnostic, Diagnostics, warning
from headrace.spec.column_names import AUDIT_COLUMNS
from headrace.spec.dataflows.connections import NamedConnection
from headrace.spec.dataflows.transforms import Transforms
from headrace.spec.documents import Entries, listed
from headrace.spec.keys import mappings


class Followers:
    """The watermark columns of a document's dataflows, by the table that they read."""

    def __init__(self, flows: object, connections: Mapping[str, NamedConnection | None]) -> None:
        self._connections = connections
        self._columns: dict[str, dict[str, str]] = {}
        for flow in mappings(flows, "A dataflow", Diagnostics()):
            source = flow.get("source")
            if flow.get("is_active") is False or not isinstance(source, Entries):
                continue
            reader, declared = connections.get(str(source.get("connection_name"))), source.get("watermark_columns")
            if reader and isinstance(declared, str | list):
                # A reader of files has their own names and times.
                columns = [name for name in listed(declared) if reader.kind != "file" or name in AUDIT_COLUMNS]
                self._columns.setdefault(self._place(source), {}).update(dict.fromkeys(columns, str(flow.get("name"))))

    def of(self, destination: Entries) -> Mapping[str, str]:
        """Return each watermark by which the destination is read, with a dataflow that does so."""
        return self._columns.get(self._place(destination), {})

    def warnings(self, name: str, destination: Entries, transforms: Transforms) -> Iterator[Diagnostic]:
        """Warn of each audit column that is followed, and that the dataflow does not add."""
        for column, follower in self.of(destination).items():
            if column in AUDIT_COLUMNS and not (transforms.shaping.audit_columns or column in transforms.added):
                message = f"'{follower}' would miss the rows of '{name}', which does not add its watermark '{column}'."
                hint = "Put audit_columns: true at the top of the file."
                yield warning(Code.BAD_WATERMARK, message, hint, destination.place)

    def _place(self, end: Entries) -> str:
        """Name the table of a source or a destination. Two connections may have one folder."""
        name = str(end.get("connection_name"))
        base = connection.configure.get("base_path") if (connection := self._connections.get(name)) else None
        return posixpath.normpath(f"{base or name}/{end.get('schema_name') or ''}/{end.get('table')}")
