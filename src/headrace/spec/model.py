"""The one model of a pipeline. Nothing that uses it knows which file format it came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from headrace.contract import TableRef, Write
from headrace.errors import NOWHERE, Diagnostic, Place
from headrace.spec.documents import Entries
from headrace.sql.selection import Selection


@dataclass(frozen=True)
class Text:
    """SQL, and the place of its first line."""

    sql: str
    place: Place


@dataclass(frozen=True)
class Catalog:
    name: str
    type: str
    options: Mapping[str, object] = field(repr=False)
    place: Place
    unset: tuple[Diagnostic, ...] = ()
    """Environment variables that its options lack. They are errors only if a joint uses the catalog."""


@dataclass(frozen=True)
class Engine:
    name: str = "duckdb"
    type: str = "duckdb"
    options: Mapping[str, object] = field(default_factory=dict)
    catalogs: tuple[str, ...] | None = None
    place: Place = NOWHERE


@dataclass(frozen=True, kw_only=True)
class BaseJoint:
    name: str
    place: Place
    engine: str | None = None
    settings: Entries = field(repr=False)
    """Its keys as they were written."""

    @property
    def label(self) -> str:
        """What reports call it."""
        return self.name

    def where(self, key: str) -> Place:
        return self.settings.where(key)


@dataclass(frozen=True, kw_only=True)
class SourceJoint(BaseJoint):
    catalog: str
    table: TableRef
    selection: Selection
    native_filter: Text | None = None


@dataclass(frozen=True, kw_only=True)
class SqlJoint(BaseJoint):
    query: Text
    upstream: tuple[str, ...] = ()
    """As stated. The query may read more."""


@dataclass(frozen=True, kw_only=True)
class SinkJoint(SqlJoint):
    catalog: str
    table: TableRef
    write: Write


Joint = SourceJoint | SqlJoint


@dataclass(frozen=True)
class Pipeline:
    root: Path
    catalogs: Mapping[str, Catalog] = field(default_factory=dict)
    joints: Mapping[str, Joint] = field(default_factory=dict)
    engines: tuple[Engine, ...] = (Engine(),)
    """The default one first."""
    diagnostics: tuple[Diagnostic, ...] = ()
    broken: frozenset[str] = frozenset()
    """Joints and catalogs that could not be loaded. Naming one is not a further error."""
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Further names that a command takes, and the joints that they stand for."""
