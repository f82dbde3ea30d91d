"""Standard output as the sink of a copy. Rows wait in a temporary file, so a run that fails prints none."""

import codecs
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast

import pyarrow as pa

from headrace.connectors.filesystem.options import SinkOptions
from headrace.connectors.filesystem.sink.style import FileStyle, style_of
from headrace.connectors.filesystem.sink.writing import reporting
from headrace.contract import NewCheckpoint, Sink, Source, Stored, TableRef, Write, parse_options
from headrace.errors import Code, ProjectError, RunError


class OutputConnector:
    """The catalog of standard output."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        given = parse_options(SinkOptions, options, "standard output")
        form = given.format or "csv"
        self._style = style_of(form, given, is_folder=False)
        if not self._style.format.writer:
            hint = "Write csv, tsv, json, jsonl, avro or parquet."
            raise ProjectError(Code.UNSUPPORTED, f"The format {form} cannot be written.", hint)

    def source(self, ref: TableRef) -> Source:
        raise ProjectError(Code.UNSUPPORTED, "Standard output cannot be read.", "Copy to a file.")

    def sink(self, ref: TableRef, write: Write) -> Sink:
        return OutputSink(self._style)


class OutputSink(Sink):
    """Prints its rows as it commits. A reader that has seen enough, as `head` does, is no error."""

    location = "standard output"
    keeps_checkpoint = False

    def __init__(self, style: FileStyle) -> None:
        self._style = style
        self._files = ExitStack()

    def checkpoint(self) -> Stored:
        return Stored(exists=False, has_rows=False)

    def ignored_options(self) -> Mapping[str, str]:
        return self._style.ignored_options(on_s3=False)

    def ledger(self, version: str) -> Iterator[pa.RecordBatch]:
        raise RunError(Code.CONFLICT, "Standard output keeps no checkpoint.", "Write to a folder or a database.")

    def stage(self, batches: pa.RecordBatchReader) -> object:
        style, rows, spool = self._style, 0, "The temporary file for standard output"
        assert style.format.writer
        with ExitStack() as stack:
            with reporting(spool):
                file = self._files.enter_context(TemporaryFile())
                schema = style.stored_schema(batches.schema)
                write = stack.enter_context(style.format.writer(pa.PythonFile(file, "w"), schema, style.encoding))
            for batch in style.stored(filter(len, batches)):
                with reporting(spool):
                    write(pa.Table.from_batches([batch]))
                rows += len(batch)
        return file, rows

    def commit(self, tokens: Sequence[object], checkpoint: NewCheckpoint | None) -> int:
        ((file, rows),) = cast("Sequence[tuple[IO[bytes], int]]", tokens)
        with reporting(self.location), suppress(BrokenPipeError):
            file.seek(0)
            _print(file)
        return rows

    def close(self) -> None:
        self._files.close()


def _print(file: IO[bytes]) -> None:
    sys.stdout.flush()
    if sys.__stdout__ is None or sys.stdout is not sys.__stdout__:
        # As in a notebook, it may take only text.
        shutil.copyfileobj(codecs.getreader("utf-8")(file), sys.stdout)
        return
    # With a buffer of its own, a write that waits for its reader holds no lock that Python needs in order to exit.
    with open(sys.__stdout__.fileno(), "wb", closefd=False) as output:
        shutil.copyfileobj(file, output, 1 << 20)
