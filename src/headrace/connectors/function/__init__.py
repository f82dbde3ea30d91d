"""A Python function as a source."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from headrace.connectors.function.source import FunctionSource, SourceInfo
from headrace.connectors.records.declared import declared_schema
from headrace.connectors.records.functions import Function
from headrace.contract import Options, Sink, Source, TableRef, Write, parse_options
from headrace.errors import Code, ProjectError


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
        return FunctionSource(
            Function(name, (self._root / options.module_path).resolve()),
            SourceInfo(ref.table, ref.namespace, others, self._root),
            declared_schema(options.schema),
            ignores_undeclared=options.undeclared == "ignore",
        )

    def sink(self, ref: TableRef, write: Write) -> Sink:
        raise ProjectError(Code.UNSUPPORTED, "A function catalog can only be read.", "Give the sink another catalog.")


def _split(given: Mapping[str, object]) -> tuple[FunctionOptions, dict[str, object]]:
    own = {key: value for key, value in given.items() if key in FunctionOptions.__struct_fields__}
    others = {key: value for key, value in given.items() if key not in own}
    return parse_options(FunctionOptions, own, "a function source"), others
