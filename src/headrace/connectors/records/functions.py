"""A project's own Python: finding a callable in it, running it, and taking what it returns as Arrow."""

import importlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from headrace.connectors.records.frames import batches_of, stream_of
from headrace.connectors.records.pieces import RowPiece, UntypedRows
from headrace.errors import Code, HeadraceError, ProjectError, RunError, suggest
from headrace.spec.modules import forget_edited_modules, modules_of

_MOST_DICTS = 8_192


class Function:
    """A callable named as `module:callable`, or with a dot. The module lies under `root`, or is installed."""

    def __init__(self, name: str, root: Path) -> None:
        parts = name.replace(":", ".", 1).split(".")
        if len(parts) < 2 or not all(part.isidentifier() for part in parts):
            hint = "Write module:callable, such as feeds.orders:fetch for fetch() in feeds/orders.py."
            raise ProjectError(Code.BAD_SETTING, f"'{name}' is not the name of a function.", hint)
        self.name, self.root, self._top = name, root, parts[0]
        self._modules = modules_of(root.resolve())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.name, self.root)

    def load(self) -> Callable[..., Any]:
        """Import its module, and return the callable. Call the result inside `running`."""
        path, _, attributes = self.name.partition(":") if ":" in self.name else self.name.rpartition(".")
        if self._top in sys.stdlib_module_names and self._modules.defines(self._top):
            message = f"The project's module '{self._top}' has the name of one of Python's own."
            raise ProjectError(Code.BAD_SETTING, message, "Rename it.")
        with self.running():
            importlib.invalidate_caches()
            try:
                found: Any = importlib.import_module(path)
            except ModuleNotFoundError as error:
                if not f"{path}.".startswith(f"{error.name}."):
                    raise
                hint = f"Put it in {path.replace('.', '/')}.py under {self.root}, or install its package."
                raise ProjectError(Code.UNKNOWN_NAME, f"There is no Python module '{path}'.", hint) from error
            for attribute in attributes.split("."):
                if not hasattr(found, attribute):
                    hint = suggest(attribute, (name for name in dir(found) if not name.startswith("_")))
                    raise ProjectError(Code.UNKNOWN_NAME, f"The module '{path}' has no '{attributes}'.", hint)
                found = getattr(found, attribute)
        if not callable(found):
            raise ProjectError(Code.BAD_SETTING, f"'{self.name}' cannot be called.", "Name a function.")
        return cast("Callable[..., Any]", found)

    @contextmanager
    def running(self) -> Iterator[None]:
        """In this block the project's modules can be imported, and a failure of its code is a RunError.

        What the code prints goes to standard error, as standard output may be a JSON report.
        """
        try:
            with self._modules.importable(self._top), redirect_stdout(_RoutedOutput(self._modules.host_threads)):
                yield
        except HeadraceError:
            raise
        except (Exception, SystemExit) as error:
            own = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) in self._modules.sources]
            where = f" at {os.path.relpath(own[-1].filename, self._modules.root)}:{own[-1].lineno}" if own else ""
            outline = f"The function {self.name} failed{where}: {type(error).__name__}"
            hint = "Correct it. --debug shows the traceback."
            raise RunError(Code.READ_FAILED, f"{outline}: {error}", hint).outlined(f"{outline}.") from error

    def pieces(self, returned: object, first: int = 64) -> Generator[RowPiece, None, None]:
        """Yield what it returned, a piece at a time. Dicts come in growing runs, of which the first has `first`."""
        pieces = _pieces(returned, self.name, first)
        try:
            while True:
                with self.running():
                    piece = next(pieces, None)
                if piece is None:
                    return
                yield piece
        finally:
            with self.running():
                pieces.close()

    def rows(self, returned: object) -> pa.RecordBatchReader:
        """Return its result in types that hold every value. With no rows, there may be no columns either."""
        kept = UntypedRows()
        for piece in self.pieces(returned):
            kept.add(piece)
        return kept.reader()


def _unpickled(name: str, root: Path) -> Function:
    """Rebuild a function in a worker process, which may outlive a run and never loads the project."""
    forget_edited_modules()
    return Function(name, root)


class _RoutedOutput:
    """Standard output while a function runs: standard error, except on the host's other threads."""

    def __init__(self, others: set[threading.Thread]) -> None:
        self._stdout, self._others = sys.stdout, others - {threading.current_thread()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout if threading.current_thread() in self._others else sys.stderr, name)


def _pieces(returned: Any, name: str, first: int) -> Generator[RowPiece, None, None]:
    if isinstance(returned, Mapping) and returned and all(isinstance(value, list) for value in returned.values()):
        message = f"The function {name} returned one dict of lists, which could be one row or columns."
        raise RunError(Code.AMBIGUOUS, message, "Return [the_dict] for one row, or pyarrow.table(the_dict).")
    run: list[dict[str, Any]] = []
    size = max(min(first, _MOST_DICTS), 1)
    for item in _items(returned, name):
        if isinstance(item, dict):
            run.append(item)
        if run and (len(run) >= size or not isinstance(item, dict)):
            yield run
            run, size = [], min(2 * size, _MOST_DICTS)
        if isinstance(item, pa.RecordBatch):
            yield item
    if run:
        yield run


def _items(returned: Any, name: str) -> Iterator[dict[str, Any] | pa.RecordBatch | None]:
    """Yield each dict and batch. None ends a list, such as a page that a generator yields."""
    if isinstance(returned, Mapping):
        yield _copied(returned)
    elif (stream := stream_of(returned)) is not None:
        yield from batches_of(stream, f"The function {name} returned")
    elif isinstance(returned, Iterable) and not isinstance(returned, str | bytes):
        for item in returned:
            yield from _items(item, name)
        yield None
    else:
        hint = "Return an Arrow table or stream, a Polars or pandas frame, a list of dicts, or a generator of those."
        message = f"The function {name} gave a value of the type {type(returned).__name__} where rows should be."
        raise RunError(Code.BAD_VALUE, message, hint)


def _copied(value: Any) -> Any:
    """Copy a row, as a generator may change the dict that it has just yielded, and yield it again."""
    if isinstance(value, Mapping):
        return {key: inner if type(inner) in (int, str, float) else _copied(inner) for key, inner in value.items()}
    return [_copied(inner) for inner in value] if isinstance(value, list) else value
