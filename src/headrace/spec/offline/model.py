"""An offline test, as its file declares it."""

from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Literal

from headrace.classes import dataclass
from headrace.errors import Place
from headrace.spec.documents import Entries

Compare = Literal["exact", "unordered", "schema_only", "custom"]
Scope = Literal["joint", "assembly"]


@dataclass(frozen=True)
class Cell:
    """A value in a test file, with its text as it was written."""

    value: object
    spelling: str | None
    place: Place


@dataclass(frozen=True, kw_only=True)
class Fixture:
    """Rows that a test gives or expects: its `columns`, or a `file`."""

    place: Place
    columns: Mapping[str, tuple[Cell, ...]]
    types: Mapping[str, str] | tuple[str, ...]
    """By column. Only those of a file can be by position."""
    file: Path | None
    options: Entries
    """Those of the file's reader."""
    raw: bool | None
    """Whether the rows are those of a source's table, before its columns, filter and masks."""


@dataclass(frozen=True, kw_only=True)
class Leeway:
    """What a comparison leaves out, and how far values may differ. None is a tolerance that is not stated."""

    ignored: tuple[str, ...] = ()
    null_equals_null: bool = True
    absolute: Decimal | None = None
    relative: Decimal | None = None
    nanoseconds: int = 0


@dataclass(frozen=True)
class Target:
    """A joint that a test computes. With no `expected` rows, its checks decide."""

    name: str
    expected: Fixture | None
    place: Place


@dataclass(frozen=True, kw_only=True)
class OfflineTest:
    """One test, with what it inherits."""

    name: str
    path: Path
    place: Place
    settings: Entries
    """Its keys as they were written."""
    targets: tuple[Target, ...]
    inputs: Mapping[str, Fixture]
    inherited: frozenset[str]
    """The inputs that only the tests which it extends give. It need not use them."""
    scope: Scope | None
    compare: Compare
    function: str | None
    leeway: Leeway
    tags: tuple[str, ...]
    engine: str | None
    description: str | None
