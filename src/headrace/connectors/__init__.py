"""One package for each storage, imported only when a catalog of its type is used."""

from __future__ import annotations

from importlib import import_module
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, cast

from headrace.errors import Code, ProjectError, suggest
from headrace.spec.ends import FRAME, STANDARD_OUTPUT
from headrace.spec.joints.rivet_catalogs import ENTRY_POINT_GROUP

if TYPE_CHECKING:
    from headrace.contract import Connector

BUILT_IN = {
    "delta": "DeltaConnector",
    "duckdb": "DuckDBConnector",
    "filesystem": "FilesystemConnector",
    "function": "FunctionConnector",
    "iceberg": "IcebergConnector",
    "mysql": "MySQLConnector",
    "postgres": "PostgresConnector",
    "rest_api": "RestApiConnector",
    "sqlite": "SQLiteConnector",
}
"""A type is also the name of its package here, and, with - for _, of the extra that installs its libraries."""

OF_COPIES = {
    FRAME: ("records.frames", "FrameConnector"),
    STANDARD_OUTPUT: ("filesystem.sink.output", "OutputConnector"),
}
"""The types that only a copy has, each with its module and its class."""


def connector_class(kind: str) -> type[Connector]:
    if kind in OF_COPIES:
        module, name = OF_COPIES[kind]
        return cast("type[Connector]", getattr(import_module(f"{__name__}.{module}"), name))
    if kind in BUILT_IN:
        try:
            return cast("type[Connector]", getattr(import_module(f"{__name__}.{kind}"), BUILT_IN[kind]))
        except ModuleNotFoundError as error:
            raise missing_extra(f"A {kind} catalog", kind.replace("_", "-"), error) from error
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if kind not in installed.names:
        hint = suggest(kind, [*BUILT_IN, *installed.names])
        raise ProjectError(Code.UNKNOWN_NAME, f"There is no catalog type '{kind}'.", hint)
    return cast("type[Connector]", installed[kind].load())


def runs_foreign_code(kind: str) -> bool:
    """Whether a catalog of this type runs the user's functions, or a connector from another package."""
    return kind == "function" or kind not in BUILT_IN


def missing_extra(feature: str, extra: str, error: ModuleNotFoundError) -> ProjectError:
    return ProjectError(
        Code.MISSING_EXTRA,
        f"{feature} needs the Python package '{error.name}', which is not installed.",
        f"Install the extra headrace[{extra}]: in Headrace's checkout, run pip install '.[{extra}]'.",
    )
