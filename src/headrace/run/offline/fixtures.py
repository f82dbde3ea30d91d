"""Makes a table of the rows that a test gives or expects, and writes the files of expected rows."""

from collections.abc import Mapping
from pathlib import Path

import duckdb
import pyarrow as pa

from headrace.engines.duckdb.database import connect
from headrace.errors import Code, Diagnostic, ProjectError, RunError, located
from headrace.run.commands.preview import reading
from headrace.run.control import Control
from headrace.run.offline.inline_rows import column_of, named_type
from headrace.run.offline.joints import plain_source
from headrace.run.session import Session
from headrace.spec.model import Catalog, Pipeline
from headrace.spec.offline.fixtures import types_by_name
from headrace.spec.offline.model import Fixture
from headrace.sql.quoting import fold, quote_text
from headrace.sql.type_names import type_name

_ARROW = (".arrow", ".ipc")
_CSV = {".csv": "FORMAT csv", ".tsv": "FORMAT csv, DELIMITER '\t'"}
_JSON = {".json": "FORMAT json, ARRAY true", ".jsonl": "FORMAT json", ".ndjson": "FORMAT json"}


class Fixtures:
    """Reads fixtures. Files are read as a source would read them."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self.warnings: list[Diagnostic] = []

    def table(self, fixture: Fixture, defaults: Mapping[str, str] = {}) -> pa.Table:
        """Return the rows, in the fixture's own types, or else those of `defaults`, or else those that they show."""
        if fixture.file is None:
            return _inline(fixture, defaults, finds_dates=True)
        if isinstance(fixture.types, tuple) or fixture.file.suffix.lower() in _ARROW:
            names = self._read(fixture, fixture.file, {}).column_names
            return self._read(fixture, fixture.file, {**defaults, **types_by_name(fixture.types, names, fixture.place)})
        table = self._read(fixture, fixture.file, {**defaults, **fixture.types})
        types_by_name(fixture.types, table.column_names, fixture.place)
        return table

    def expected(self, fixture: Fixture, actual: pa.Schema) -> pa.Table:
        """Return the rows as `table` does, but leave as text what is text in `actual`, where the fixture cannot say."""
        if fixture.file is None:
            return _inline(fixture, {}, finds_dates=False)
        table, suffix = self.table(fixture), fixture.file.suffix.lower()
        texts = {found.name for found in actual if found.type in (pa.string(), pa.large_string())}
        guessed = (
            found.name
            for found in table.schema
            if found.type != pa.string() and (suffix in _CSV or (suffix in _JSON and pa.types.is_temporal(found.type)))
        )
        types = dict.fromkeys(texts.intersection(guessed), "VARCHAR")
        return self.table(fixture, types) if types else table

    def _read(self, fixture: Fixture, path: Path, types: Mapping[str, str]) -> pa.Table:
        kinds = {name: named_type(kind, fixture.place) for name, kind in types.items()}
        if path.suffix.lower() in _ARROW:
            try:
                table = pa.ipc.open_file(pa.py_buffer(path.read_bytes())).read_all()
                return table.cast(pa.schema((found.name, kinds.get(found.name, found.type)) for found in table.schema))
            except (pa.ArrowException, OSError) as error:
                message = f"{path.name} cannot be read: {error}"
                raise ProjectError(Code.BAD_FILE, message, "Correct the file.", fixture.place) from error
        # With the file as the catalog's path, no character of its name is a wildcard.
        options = {"path": str(path), "types": {name: type_name(kind) for name, kind in kinds.items()}}
        catalog = Catalog("fixtures", "filesystem", options, fixture.place)
        source = plain_source(path.name, catalog.name, fixture.place, fixture.options)
        pipeline = Pipeline(path.parent, {catalog.name: catalog}, {source.name: source})
        try:
            with (
                located(fixture.place),
                Session(pipeline, self._control) as session,
                reading(session, source.name, None, False, self.warnings) as reader,
            ):
                return reader.read_all()
        except RunError as error:
            raise ProjectError.of(error.diagnostics) from error


def _inline(fixture: Fixture, defaults: Mapping[str, str], *, finds_dates: bool) -> pa.Table:
    types = {**defaults, **types_by_name(fixture.types, list(fixture.columns), fixture.place)}
    kinds = {fold(name): named_type(kind, fixture.place) for name, kind in types.items()}
    columns = fixture.columns.items()
    return pa.table({n: column_of(n, cells, kinds.get(fold(n)), finds_dates=finds_dates) for n, cells in columns})


def write_snapshot(table: pa.Table, path: Path) -> None:
    """Replace a file with the rows, in the format of its extension."""
    suffix, staged = path.suffix.lower(), path.with_name(f".{path.name}.new")
    if suffix not in (".parquet", *_ARROW, *_CSV, *_JSON):
        message, hint = f"A file such as '{path.name}' cannot be written.", "Use Parquet, CSV, JSON or JSON Lines."
        raise RunError(Code.UNSUPPORTED, message, hint)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".parquet":
            from pyarrow import parquet

            parquet.write_table(table, staged)
        elif suffix in _ARROW:
            with pa.ipc.new_file(staged, table.schema) as writer:
                writer.write_table(table)
        else:
            with connect() as connection:
                connection.register("rows", table)
                connection.execute(f'COPY "rows" TO {quote_text(str(staged))} ({(_CSV | _JSON)[suffix]})')
        staged.replace(path)
    except (OSError, duckdb.Error, pa.ArrowException) as error:
        raise RunError(Code.WRITE_FAILED, f"{path.name} was not written: {error}", "Check its folder.") from error
