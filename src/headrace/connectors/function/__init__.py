"""A Python function as a source. It is called with the parameters that it declares."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import field
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.records.bad_rows import bad_rows_of, misfit_rows, without_rows
from headrace.connectors.records.functions import Function
from headrace.connectors.records.source import Fetch, Pieces, RecordSource
from headrace.contract import Hint, Options, Pushdown, Sink, Source, TableRef, Verdict, Write, parse_options
from headrace.errors import Code, ProjectError, warning
from headrace.filters import Filter

PARAMETERS = ("source", "columns", "limit", "watermark_start", "watermark_end")


class FunctionOptions(Options, frozen=True, kw_only=True):
    """The options of a function source that Headrace itself reads."""

    function: str | None = None
    module_path: str = "."
    schema: dict[str, str] | None = None
    undeclared: Literal["warn", "ignore"] = "warn"


class FunctionConnector:
    """A catalog of functions. Options that `FunctionOptions` lacks reach the function in `source`."""

    def __init__(self, options: Mapping[str, object], root: Path) -> None:
        _split(options)
        self._options = options
        self._root = root

    def source(self, ref: TableRef) -> Source:
        options, others = _split({**self._options, **ref.options})
        name = ref.function or options.function
        if not name or ref.query is not None:
            hint = "Set 'function: module:callable', and no 'query'."
            raise ProjectError(Code.BAD_SETTING, "A source of a function catalog must name a function.", hint)
        function = Function(name, (self._root / options.module_path).resolve())
        return FunctionSource(function, SourceInfo(ref.table, ref.namespace, others, self._root), options)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        raise ProjectError(Code.UNSUPPORTED, "A function catalog can only be read.", "Give the sink another catalog.")


def _split(given: Mapping[str, object]) -> tuple[FunctionOptions, dict[str, object]]:
    own = {key: value for key, value in given.items() if key in FunctionOptions.__struct_fields__}
    others = {key: value for key, value in given.items() if key not in own}
    return parse_options(FunctionOptions, own, "a function source"), others


@dataclass(frozen=True)
class SourceInfo:
    """What a function gets as `source`."""

    table: str | None
    schema_name: str | None
    options: Mapping[str, object] = field(repr=False)
    root: Path

    @property
    def configure(self) -> Mapping[str, object]:
        """`options`, as a dataflow file calls them."""
        return self.options


class FunctionSource(RecordSource):
    """A Python function as a source."""

    def __init__(self, function: Function, info: SourceInfo, options: FunctionOptions) -> None:
        super().__init__(f"The function {function.name}", options.schema, options.undeclared)
        self.location = f"function:{function.name}/{info.table}" if info.table else f"function:{function.name}"
        self._function = function
        self._info = info

    def schema(self, *, sample: bool = False) -> pa.Schema:
        """Return the schema. This imports the function, so that compiling finds a wrong name or signature."""
        self._parameters(self._function.load())
        return super().schema(sample=sample)

    def set_rows_aside(self) -> None:
        self.sets_rows_aside = True

    def verdict(self, part: Filter) -> Verdict:
        return Verdict(Pushdown.RESIDUAL, "a function takes no filter, so what it returns is filtered")

    def text(self, hint: Hint) -> str:
        arguments = self._arguments(self._function.load(), hint)
        shown = (name if name == "source" else f"{name}={value!r}" for name, value in arguments.items())
        return f"{self._function.name}({', '.join(shown)})"

    def pieces(self, hint: Hint, fetch: Fetch) -> Pieces:
        target = self._function.load()
        arguments = self._arguments(target, hint)
        if self._info.options and "source" not in arguments:
            message = f"{self.label} has no parameter 'source', so it does not get {', '.join(self._info.options)}."
            fetch.warnings.append(warning(Code.UNKNOWN_KEY, message, "Remove those options, or read source.options."))
        with self._function.running():
            returned = target(**arguments)
        # After a mark, None says that nothing is new. Elsewhere it is more likely a forgotten `return`.
        if returned is None and hint.start:
            return
        with closing(self._function.pieces(returned, hint.limit or 64)) as pieces:
            for piece in pieces:
                reasons = {}
                if fetch.bad_rows and self.declared is not None:
                    reasons = misfit_rows(piece, self.declared)
                    fetch.bad_rows.extend(bad_rows_of(piece, reasons, self._function.name))
                yield without_rows(piece, reasons)

    def _arguments(self, target: Callable[..., Any], hint: Hint) -> dict[str, object]:
        # A row may be new by a column that has no start.
        start = hint.start if len(hint.start) >= len(hint.watermarks) else {}
        # A value of any declared column can make a row bad.
        is_whole = hint.columns is None or (self.sets_rows_aside and self.declared is not None)
        offered = {
            "source": self._info,
            "columns": None if is_whole else list(hint.columns or ()),
            "limit": hint.limit,
            "watermark_start": {name: _python(value, is_end=False) for name, value in start.items()} or None,
            "watermark_end": {name: _python(value, is_end=True) for name, value in hint.end.items()} or None,
        }
        return {name: offered[name] for name in self._parameters(target)}

    def _parameters(self, target: Callable[..., Any]) -> list[str]:
        with self._function.running():
            declared = inspect.signature(target).parameters.values()
        named = [found for found in declared if found.kind not in (found.VAR_POSITIONAL, found.VAR_KEYWORD)]
        given = [found.name for found in named if found.name in PARAMETERS and found.kind != found.POSITIONAL_ONLY]
        for found in named:
            if found.name not in given and found.default is found.empty:
                hint = f"Give it a default. A function is called by keyword, with any of: {', '.join(PARAMETERS)}."
                raise ProjectError(Code.BAD_SETTING, f"{self.label} needs the argument '{found.name}'.", hint)
        return given


def _python(bound: pa.Scalar, *, is_end: bool) -> object:
    """Return a bound as a Python value. Its timestamps end at microseconds, so a finer one is moved outwards."""
    if not (pa.types.is_timestamp(bound.type) and bound.type.unit == "ns"):
        return bound.as_py()
    moment = pa.scalar(bound.value // 1000, pa.timestamp("us", bound.type.tz)).as_py()
    return moment + timedelta(microseconds=1) if is_end and bound.value % 1000 else moment
