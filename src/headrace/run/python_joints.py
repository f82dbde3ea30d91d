"""Calls the function of a Python joint with its inputs."""

import asyncio
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import duckdb
import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.records.functions import Function
from headrace.errors import Code, RunError
from headrace.run.session import Session
from headrace.secrets import redact
from headrace.spec.model import PythonJoint

_MAPPING = re.compile(r"(<class ')?(\w+\.)*(dict|Dict|Mapping|MutableMapping)\b")


class Material:
    """The rows of one upstream joint, in memory."""

    def __init__(self, name: str, table: pa.Table) -> None:
        self.name = name
        self.columns: list[str] = table.column_names
        self.num_rows: int = table.num_rows
        self._table = table

    @property
    def materialized_ref(self) -> "Material":
        return self

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_polars(self) -> Any:
        import polars

        return polars.from_arrow(self._table)

    def to_pandas(self) -> Any:
        """Whole numbers with NULLs are Python objects: as floating-point numbers they would lose digits."""
        return self._table.to_pandas(integer_object_nulls=True)

    def to_duckdb(self) -> duckdb.DuckDBPyRelation:
        """Return a relation of DuckDB's default connection, so that `duckdb.sql` can name it."""
        return duckdb.from_arrow(self._table)

    def to_spark(self) -> NoReturn:
        hint = "Use to_arrow(), to_polars(), to_pandas() or to_duckdb(). SQL joints run on Spark."
        raise RunError(Code.UNSUPPORTED, f"A Python joint cannot take '{self.name}' as a Spark frame.", hint).outlined()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)


class Logger:
    """Prints a joint's messages on standard error, with secrets masked. `debug` prints nothing."""

    def __init__(self, joint: str) -> None:
        self._joint = joint

    def debug(self, *words: object, **fields: object) -> None:
        pass

    def info(self, *words: object, **fields: object) -> None:
        self._print("info", words, fields)

    def warning(self, *words: object, **fields: object) -> None:
        self._print("warning", words, fields)

    def error(self, *words: object, **fields: object) -> None:
        self._print("error", words, fields)

    def _print(self, level: str, words: Sequence[object], fields: Mapping[str, object]) -> None:
        text = " ".join([*map(str, words), *(f"{key}={value}" for key, value in fields.items())])
        sys.stderr.write(redact(f"{level} {self._joint}: {text}\n"))


@dataclass(frozen=True)
class Context:
    """What a function gets as its parameter `context`."""

    joint_name: str
    logger: Logger
    run_metadata: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ComparisonResult:
    """What the `compare_function` of a test may return."""

    passed: bool
    message: str = ""
    diff: object = None


def call(session: Session, joint: PythonJoint, upstream: Mapping[str, pa.Table]) -> pa.RecordBatchReader:
    """Return the rows of a Python joint."""
    function = Function(joint.function, session.pipeline.root / joint.folder)
    inputs = {name: Material(name, table) for name, table in upstream.items()}
    context = Context(joint.label, Logger(joint.label), {"run_id": session.run_id, "started_at": session.now})
    with RivetModules().importable():
        target = function.load()
        with function.running():
            returned = _called(target, inputs, context)
            if inspect.iscoroutine(returned):
                returned = asyncio.run(returned)
        rows = function.rows(returned)
    if not rows.schema.names:
        hint = "For no rows, return an empty table or frame that has the columns."
        raise RunError(Code.BAD_VALUE, f"The function {joint.function} returned no column.", hint)
    return rows


def _called(target: Callable[..., Any], inputs: dict[str, Material], context: Context) -> Any:
    try:
        parameters = list(inspect.signature(target).parameters.values())
    except ValueError:
        parameters = []  # A function in C may have no signature.
    wants_names = bool(parameters) and _MAPPING.match(str(parameters[0].annotation)) is not None
    arguments = [inputs] if wants_names or len(inputs) > 1 else list(inputs.values())
    wants_context = any(
        each.name == "context" and each.default in (each.empty, None) for each in parameters[len(arguments) :]
    )
    return target(*arguments, context=context) if wants_context else target(*arguments)


class RivetModules:
    """Finds and loads the few names that joints import from Rivet. It is asked last, so a real Rivet wins."""

    _NAMES: Mapping[str, Mapping[str, type]] = {
        "rivet_core": {"Material": Material, "MaterializedRef": Material, "RivetContext": Context},
        "rivet_core.models": {"Material": Material},
        "rivet_core.strategies": {"MaterializedRef": Material},
        "rivet_core.context": {"RivetContext": Context},
        "rivet_core.testing": {"ComparisonResult": ComparisonResult},
        "rivet_core.testing.models": {"ComparisonResult": ComparisonResult},
    }

    def __init__(self) -> None:
        self._loaded: list[str] = []

    @contextmanager
    def importable(self) -> Iterator[None]:
        sys.meta_path = [*sys.meta_path, self]
        try:
            yield
        finally:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            for name in self._loaded:
                sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in self._NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self._NAMES[module.__name__])
        self._loaded.append(module.__name__)
