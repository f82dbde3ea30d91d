"""The arguments of `copy` and `mirror`, and the keys of joints that they stand for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import partial

from headrace.classes import dataclass
from headrace.errors import NOWHERE, Code, ProjectError
from headrace.spec.documents import Entries, Items
from headrace.spec.joints.strategies import MODE_KEYS
from headrace.spec.keys import check_known, entries_at
from headrace.spec.mirrors import MIRROR, MIRROR_KEYS
from headrace.spec.placeholders import Role, filled, in_an_argument
from headrace.spec.variables import Variables
from headrace.sql.selection import read_filter


@dataclass(frozen=True)
class Copy:
    """The arguments of a copy."""

    source: str | None
    """None for a frame."""
    target: str
    tables: Sequence[str] = ()
    columns: Sequence[str] = ()
    filters: Sequence[str] = ()
    limit: int | None = None
    watermarks: Sequence[str] = ()
    to_table: str | None = None
    mode: str | None = None
    keys: Sequence[str] = ()
    on_delete: str | None = None
    max_deleted: int | str | None = None
    chunk_rows: int | None = None
    on_schema_change: str | None = None
    rejects: str | None = None
    max_rejected: int | str | None = None
    exclude: Sequence[str] = ()
    changes: str | None = None
    options: Mapping[str, object] = field(default_factory=dict, repr=False)
    to_options: Mapping[str, object] = field(default_factory=dict, repr=False)
    lists_tables: bool = False
    """Whether FROM is a whole storage, even if `tables` has no pattern. With no `tables`, all are copied."""


def with_values(copy: Copy, variables: Variables) -> Copy:
    """Return the copy with the values of variables in what makes its catalogs and the names of its joints."""
    named = partial(in_an_argument, variables=variables)
    options, to_options = (
        {key: filled(value, Role.TEXT, variables) if isinstance(value, str) else value for key, value in own.items()}
        for own in (copy.options, copy.to_options)
    )
    return replace(
        copy,
        source=copy.source and named(copy.source),
        target=named(copy.target),
        tables=[named(table, role=Role.PATTERN) for table in copy.tables],
        exclude=[named(table, role=Role.PATTERN) for table in copy.exclude],
        to_table=copy.to_table and named(copy.to_table, role=Role.TEMPLATE),
        options=options,
        to_options=to_options,
    )


def source_keys(copy: Copy, target: str) -> dict[str, object]:
    """Return the keys that each source has. `target` is the catalog that it is copied to."""
    if copy.max_rejected is not None and copy.rejects is None:
        raise ProjectError(Code.USAGE, "--max-rejected needs --rejects.", "Name the table for the bad rows.")
    rejects = entries_at(NOWHERE, catalog=target, table=copy.rejects, max=copy.max_rejected)
    return {
        "on_bad_row": None if copy.rejects is None else rejects,
        "columns": _columns(copy.columns),
        "filter": _all_of(copy.filters),
        "limit": copy.limit,
        "watermark_columns": list(copy.watermarks) or None,
        "changes": copy.changes,
    }


def write_strategy(copy: Copy) -> Entries:
    """Return the `write_strategy` of each sink."""
    mode = copy.mode or ("merge" if copy.keys else "append")
    check_known("write mode", mode, MODE_KEYS)
    if mode != MIRROR and (mode in ("merge", "scd2", "delete_insert")) != bool(copy.keys):
        problem = "takes no --key" if copy.keys else "needs --key"
        hint = "merge, scd2 and delete_insert go by a key, and mirror may."
        raise ProjectError(Code.USAGE, f"The mode {mode} {problem}.", hint)
    if mode == "incremental_append" and not copy.watermarks:
        raise ProjectError(Code.USAGE, f"The mode {mode} needs --watermark.", "Name its column.")
    settings = {name: getattr(copy, name) for name in MIRROR_KEYS if getattr(copy, name) is not None}
    if settings and mode != MIRROR:
        message = f"The mode {mode} takes no --{next(iter(settings)).replace('_', '-')}."
        raise ProjectError(Code.USAGE, message, "Leave it out, or give --mode mirror.")
    key = {"partition_by" if mode == "delete_insert" else "key_columns": list(copy.keys) or None}
    return entries_at(NOWHERE, mode=mode.removeprefix("incremental_"), **key, **settings)


def _all_of(filters: Sequence[str]) -> str | None:
    """The filters joined by AND. Each is checked alone, so that no two make an expression only together."""
    if len(filters) < 2:
        return next(iter(filters), None)
    for condition in filters:
        read_filter(condition, NOWHERE)
    return " AND ".join(f"({condition}\n)" if "--" in condition else f"({condition})" for condition in filters)


def _columns(columns: Sequence[str]) -> Items | None:
    """Each is a name, `name: expression`, or `expression AS name`."""
    items = Items()
    for column in columns:
        named = re.fullmatch(r"(\w+):(?!:)\s*(.+)", column, re.DOTALL)
        items.append(Entries(NOWHERE) if named else column)
        if named:
            items[-1].put(named[1], named[2], NOWHERE, named[2])
        items.places.append(NOWHERE)
        items.spellings.append(None if named else column)
    return items or None
