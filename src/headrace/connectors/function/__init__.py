"""A Python function as a source. It is called with the parameters that it declares."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.function.engine import Engine
from headrace.connectors.function.tables import Lakehouses
from headrace.connectors.records.bad_rows import bad_rows_of, misfit_rows, without_rows
from headrace.connectors.records.functions import Function
from headrace.connectors.records.pieces import KeptRows
from headrace.connectors.records.source import Fetch, Pieces, RecordSource
from headrace.contract import Hint, Options, Pushdown, Sink, Source, TableRef, Verdict, Write, parse_options
from headrace.errors import Code, ProjectError, RunError, warning
from headrace.filters import Filter
from headrace.spec.functions import SURROUNDINGS, Lakehouse, Surroundings

PARAMETERS = ("engine", "source", "columns", "limit", "watermark_start", "watermark_end")
_WITH_ENGINE = ("source", "watermark_start", "watermark_end")
"""What a function that takes `engine` also gets in its `**kwargs`."""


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
        self._options = {key: value for key, value in options.items() if key != SURROUNDINGS}
        found = options.get(SURROUNDINGS)
        self._surroundings = found if isinstance(found, Surroundings) else Surroundings(configure=self._options)
        self._root = root

    def source(self, ref: TableRef) -> Source:
        options, others = _split({**self._options, **ref.options})
        name = ref.function or options.function
        if not name:
            hint = "Set 'function: module:callable'."
            raise ProjectError(Code.BAD_SETTING, "A source of a function catalog must name a function.", hint)
        function = Function(name, (self._root / options.module_path).resolve())
        connection = ConnectionInfo(self._surroundings.name, self._surroundings.configure)
        info = SourceInfo(ref.table, ref.namespace, others, self._root, connection, ref.query)
        return FunctionSource(function, info, options, self._surroundings.lakehouses)

    def sink(self, ref: TableRef, write: Write) -> Sink:
        raise ProjectError(Code.UNSUPPORTED, "A function catalog can only be read.", "Give the sink another catalog.")


def _split(given: Mapping[str, object]) -> tuple[FunctionOptions, dict[str, object]]:
    own = {key: value for key, value in given.items() if key in FunctionOptions.__struct_fields__}
    others = {key: value for key, value in given.items() if key not in own}
    return parse_options(FunctionOptions, own, "a function source"), others


@dataclass(frozen=True)
class ConnectionInfo:
    """What a function gets as `source.connection`: its catalog, or its dataflow's connection."""

    name: str
    configure: Mapping[str, object] = field(repr=False)

    @property
    def catalog(self) -> object:
        return self.configure.get("catalog")

    @property
    def database(self) -> object:
        return self.configure.get("database")

    @property
    def base_path(self) -> object:
        return self.configure.get("base_path")


@dataclass(frozen=True)
class SourceInfo:
    """What a function gets as `source`."""

    table: str | None
    schema_name: str | None
    options: Mapping[str, object] = field(repr=False)
    root: Path
    connection: ConnectionInfo = field(repr=False)
    query: str | None = field(default=None, repr=False)
    watermark_columns: Sequence[str] = field(default=(), repr=False)

    @property
    def configure(self) -> Mapping[str, object]:
        """`options`, as a dataflow file calls them."""
        return self.options


class FunctionSource(RecordSource):
    """A Python function as a source."""

    def __init__(
        self, function: Function, info: SourceInfo, options: FunctionOptions, lakehouses: Sequence[Lakehouse]
    ) -> None:
        super().__init__(f"The function {function.name}", options.schema, options.undeclared)
        self.location = f"function:{function.name}/{info.table}" if info.table else f"function:{function.name}"
        self._function = function
        self._info = info
        self._lakehouses = Lakehouses(lakehouses, info.root)

    def schema(self, *, sample: bool = False) -> pa.Schema:
        """Return the schema. This imports the function, so that compiling finds a wrong name or signature."""
        if "source" not in self._parameters(self._function.load()) and self._info.query is not None:
            message = f"{self.label} has no parameter 'source', so it does not get the 'query'."
            raise ProjectError(Code.BAD_SETTING, message, "Remove the query, or read source.query.")
        return super().schema(sample=sample)

    def set_rows_aside(self) -> None:
        self.sets_rows_aside = True

    def verdict(self, part: Filter) -> Verdict:
        return Verdict(Pushdown.RESIDUAL, "a function takes no filter, so what it returns is filtered")

    def text(self, hint: Hint) -> str:
        arguments = self._arguments(self._function.load(), hint)
        shown = (name if name in ("engine", "source") else f"{name}={value!r}" for name, value in arguments.items())
        return f"{self._function.name}({', '.join(shown)})"

    def pieces(self, hint: Hint, fetch: Fetch) -> Pieces:
        target = self._function.load()
        arguments = self._arguments(target, hint)
        if self._info.options and arguments.keys().isdisjoint(("source", "engine")):
            message = f"{self.label} has no parameter 'source', so it does not get {', '.join(self._info.options)}."
            fetch.warnings.append(warning(Code.UNKNOWN_KEY, message, "Remove those options, or read source.options."))
        with self._function.running():
            returned = target(**arguments)
        # None says that there are no rows after a mark, or beside `engine`. Else it is likely a forgotten `return`.
        if returned is None and (hint.start or "engine" in arguments):
            return
        with closing(self._function.pieces(returned, hint.limit or 64)) as pieces:
            for piece in pieces:
                reasons = {}
                if fetch.bad_rows and self.declared is not None:
                    reasons = misfit_rows(piece, self.declared)
                    fetch.bad_rows.extend(bad_rows_of(piece, reasons, self._function.name))
                yield without_rows(piece, reasons)

    def _completed(self, kept: KeptRows, hint: Hint, fetch: Fetch) -> pa.Schema:
        if not (kept.schema().names or hint.earlier) and "engine" in self._parameters(self._function.load()):
            message = f"{self.label} gave no rows and no columns, so there is nothing to load."
            raise RunError(Code.NOTHING_TO_LOAD, message, self.how_to_declare).outlined()
        return super()._completed(kept, hint, fetch)

    def _arguments(self, target: Callable[..., Any], hint: Hint) -> dict[str, object]:
        # A row may be new by a column that has no start.
        start = hint.start if len(hint.start) >= len(hint.watermarks) else {}
        # A value of any declared column can make a row bad.
        is_whole = hint.columns is None or (self.sets_rows_aside and self.declared is not None)
        catalog = self._info.options.get("catalog")
        offered = {
            "engine": Engine(self._lakehouses, self._info.root, str(catalog) if catalog else None),
            "source": replace(self._info, watermark_columns=list(hint.watermarks)),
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
        if any(found.name == "engine" and _is_own_engine(found, given) for found in named):
            given.remove("engine")
        if "engine" in given and any(found.kind == found.VAR_KEYWORD for found in declared):
            given += [name for name in _WITH_ENGINE if name not in given]
        for found in named:
            if found.name not in given and found.default is found.empty:
                hint = f"Give it a default. A function is called by keyword, with any of: {', '.join(PARAMETERS)}."
                raise ProjectError(Code.BAD_SETTING, f"{self.label} needs the argument '{found.name}'.", hint)
        return given


def _is_own_engine(engine: inspect.Parameter, given: Sequence[str]) -> bool:
    """Whether a parameter `engine` keeps its default, which may be a database's. Beside `source`, None does not."""
    if engine.default is engine.empty or "engine" not in given:
        return False
    return engine.default is not None or "source" not in given


def _python(bound: pa.Scalar, *, is_end: bool) -> object:
    """Return a bound as a Python value. Its timestamps end at microseconds, so a finer one is moved outwards."""
    if not (pa.types.is_timestamp(bound.type) and bound.type.unit == "ns"):
        return bound.as_py()
    moment = pa.scalar(bound.value // 1000, pa.timestamp("us", bound.type.tz)).as_py()
    return moment + timedelta(microseconds=1) if is_end and bound.value % 1000 else moment
