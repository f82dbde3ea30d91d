"""A table in the caller's memory as the source of a copy: Arrow, Polars, pandas, or any other Arrow stream."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from headrace.batches import BATCH_ROWS
from headrace.connectors.records.pieces import UntypedRows
from headrace.connectors.records.source import Fetch, Pieces, RecordSource
from headrace.contract import Hint, Options, Pushdown, Sink, Source, TableRef, Verdict, Write, parse_options
from headrace.errors import Code, ProjectError, RunError
from headrace.filters import Filter


class FrameConnector:
    """The catalog of one frame, whose `kept_rows` are its option `rows`."""

    def __init__(self, options: Mapping[str, Any], root: Path) -> None:
        parse_options(Options, {key: options[key] for key in options if key != "rows"}, "a frame")
        self._rows = options["rows"]

    def source(self, ref: TableRef) -> Source:
        parse_options(Options, ref.options, "a frame")
        return FrameSource(self._rows)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        raise ProjectError(Code.UNSUPPORTED, "A frame can only be read.", "Use the project's read().")


class FrameSource(RecordSource):
    """The rows of a frame as a source."""

    location = "frame"
    how_to_declare = "Give the column a type in the frame."

    def __init__(self, rows: UntypedRows) -> None:
        super().__init__("The frame", None, "warn")
        self._rows = rows

    def expect(self, hint: Hint) -> None:
        """Ignore the hint, as all rows are there."""

    def schema(self, *, sample: bool = False) -> pa.Schema:
        return super().schema(sample=False)

    def read_ahead(self, hint: Hint, fetch: Fetch) -> UntypedRows:
        return self._rows

    def pieces(self, hint: Hint, fetch: Fetch) -> Pieces:
        yield from self._rows.reader()

    def verdict(self, part: Filter) -> Verdict:
        return Verdict(Pushdown.RESIDUAL, "a frame takes no filter, so its rows are filtered")

    def text(self, hint: Hint) -> str:
        return "every row of the frame"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_rows": None}


def kept_rows(frame: Any) -> UntypedRows:
    """Read a frame into a temporary file. A second run would find a stream empty, and could empty its sink."""
    kept = UntypedRows()
    try:
        stream = stream_of(_prepared(frame))
        assert stream is not None
        for batch in batches_of(stream, "The frame has"):
            kept.add(batch)
    except (pa.ArrowException, ValueError, OSError) as error:
        message = f"The frame cannot be read as a table: {'; '.join(map(str, error.args))}"
        raise RunError(
            Code.BAD_VALUE, message, "Give a table whose columns each have one name and one type."
        ) from error
    if not kept.schema().names:
        raise RunError(Code.BAD_VALUE, "The frame has no columns.", "Give it at least one.")
    return kept


def _prepared(frame: Any) -> Any:
    """Return a frame without what would lose its meaning on the way to Arrow."""
    if _is_instance(frame, "polars", "DataFrame"):
        if objects := [name for name, kind in frame.schema.items() if kind == sys.modules["polars"].Object]:
            raise ValueError(f"the column '{objects[0]}' holds Python objects")
    elif _is_instance(frame, "pandas", "DataFrame"):
        index = frame.index
        if index.name in frame.columns and frame[index.name].array.equals(index.array):
            frame = frame.reset_index(drop=True)
        elif index.dtype.kind not in "iu":
            # An index of dates or labels is data, with or without a name.
            frame = frame.reset_index()
        # Arrow would give a period as its number.
        if periods := {name: "string" for name, kind in frame.dtypes.items() if str(kind).startswith("period")}:
            frame = frame.astype(periods)
    return frame


def stream_of(frame: Any) -> pa.RecordBatchReader | None:
    """Return a table or a frame as a stream, and else None. A pandas index is kept if it has a name."""
    if _is_instance(frame, "pandas", "DataFrame"):
        is_named = any(name is not None for name in frame.index.names)
        frame = pa.Table.from_pandas(frame, preserve_index=is_named)
    elif _is_instance(frame, "polars", "LazyFrame"):
        frame = frame.collect()
    if isinstance(frame, pa.RecordBatchReader):
        return frame
    return pa.RecordBatchReader.from_stream(frame) if hasattr(frame, "__arrow_c_stream__") else None


def batches_of(stream: pa.RecordBatchReader, giver: str) -> Iterator[pa.RecordBatch]:
    """Yield an empty batch with the columns, and then the rows. `giver` starts the message of an error."""
    if len(set(stream.schema.names)) < len(stream.schema):
        raise RunError(Code.DUPLICATE_COLUMN, f"{giver} two columns of one name.", "Rename one of them.")
    yield pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in stream.schema], schema=stream.schema)
    for batch in stream:
        for start in range(0, len(batch), BATCH_ROWS):
            yield batch.slice(start, BATCH_ROWS)


def _is_instance(value: object, library: str, name: str) -> bool:
    """Ask without importing the library. Another thread may be half way through its import."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))
