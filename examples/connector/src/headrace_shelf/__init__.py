"""The catalog type `shelf`: a folder of Arrow IPC files, one a table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from headrace.contract import (
    EXACT,
    Options,
    ScanPlan,
    ScanRequest,
    Sink,
    Snapshot,
    Source,
    TableRef,
    Write,
    parse_options,
)
from headrace.errors import Code, ProjectError, RunError
from headrace.filters import all_of
from headrace.filters.evaluate import mask_of


class ShelfOptions(Options, frozen=True, kw_only=True):
    path: str


class ShelfConnector:
    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        parse_options(ShelfOptions, options, "a shelf catalog")
        self._options = options
        self._root = root

    def source(self, ref: TableRef) -> Source:
        options = parse_options(ShelfOptions, {**self._options, **ref.options}, "a shelf source")
        if not ref.table or ref.query or ref.function or Path(ref.table).name != ref.table:
            hint = "Set 'table' to the name of a file in the folder, without .arrow."
            raise ProjectError(Code.BAD_SETTING, "A source of a shelf catalog must name one table.", hint)
        return ShelfSource(self._root / options.path / f"{ref.table}.arrow")

    def sink(self, ref: TableRef, write: Write) -> Sink:
        raise ProjectError(Code.UNSUPPORTED, "A shelf catalog can only be read.", "Give the sink another catalog.")


class ShelfSource(Source):
    def __init__(self, file: Path) -> None:
        self.file = file
        self.location = str(file.resolve())

    def schema(self, *, sample: bool = False) -> pa.Schema:
        with _explained(self.file), pa.OSFile(str(self.file)) as opened:
            return pa.ipc.open_file(opened).schema

    def plan(self, request: ScanRequest) -> ScanPlan:
        """`mask_of` has DuckDB's meaning, so every filter is exact. Nothing is sorted here, so not every limit is."""
        limit = None if request.order or request.distinct else request.limit
        return ScanPlan(request, (EXACT,) * len(request.filters), str(self.file), limit)

    def open(self, *, track_commits: bool = False) -> Snapshot:
        return ShelfSnapshot(self.file)


class ShelfSnapshot(Snapshot):
    """An open file stays the same when another takes its name."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file
        with _explained(file):
            self._opened = pa.OSFile(str(file))
        self.meter.files_read = 1

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        return [plan]

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        assert isinstance(split, ScanPlan)
        request, left = split.request, split.limit
        passes = mask_of(all_of([*request.filters, *([request.window.filter] if request.window else [])]))
        with _explained(self._file):
            reader = pa.ipc.open_file(self._opened)
            for number in range(reader.num_record_batches):
                batch = reader.get_batch(number)
                batch = batch.filter(passes(batch))[:left]
                yield batch.select(request.columns)
                if left is not None and not (left := left - len(batch)):
                    return

    def close(self) -> None:
        self._opened.close()


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise RunError(Code.NO_TABLE, f"There is no file {file}.", "Check the table and the catalog's path.") from error
    except (OSError, pa.ArrowInvalid) as error:
        raise RunError(Code.BAD_FILE, f"Could not read {file}: {error}.", "Write it as an Arrow IPC file.") from error
