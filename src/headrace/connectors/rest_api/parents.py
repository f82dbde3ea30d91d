"""Finds the parents that a child endpoint is read for: each once, and only those that the filters leave."""

import pickle
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from itertools import chain, compress
from typing import Any, NamedTuple

import pyarrow as pa

from headrace.connectors.records.pieces import DECLARE, to_batch
from headrace.connectors.records.values import as_json, as_text
from headrace.connectors.rest_api.documents import ABSENT, value_at
from headrace.connectors.rest_api.options import ForEach
from headrace.connectors.rest_api.rows import JsonRows
from headrace.connectors.rest_api.source import ApiRead, ApiSource
from headrace.contract import Hint
from headrace.errors import Code, RunError, suggest, warning
from headrace.filters import TRUE, CompareColumns, Filter, Leaf, map_leaves
from headrace.filters.evaluate import mask_of
from headrace.secrets import redact
from headrace.spill import SpillFile
from headrace.sql.quoting import fold


class Parent(NamedTuple):
    """What a child endpoint needs of one row of its parent."""

    values: dict[str, Any]
    """By field, those of the placeholders and of the key."""
    columns: dict[str, Any]
    """The columns to add to each of its children."""
    part: str
    """A digest of its key."""


class Parents:
    """The parents of one child endpoint."""

    def __init__(self, child: str, source: ApiSource, for_each: ForEach, fields: Sequence[str]) -> None:
        """`fields` are those that the child's placeholders name."""
        self.source = source
        self._child = child
        columns, key = for_each.columns, for_each.key
        self.columns = columns if isinstance(columns, dict) else {field: field for field in columns}
        """The field of each added column."""
        self.key = sorted([key] if isinstance(key, str) else key or fields)
        self._fields = sorted({*fields, *self.key})

    def hint_for_source(self, hint: Hint, declared: pa.Schema | None) -> Hint:
        """Return what the child's hint says of the parent's own columns. `declared` has the added ones."""
        fields = {fold(column): field for column, field in self.columns.items()}
        filters = tuple(
            replace(found, column=fields[fold(found.column)])
            for found in hint.filters
            # A column that is declared as text may be a number to the API, which orders it otherwise.
            if fold(found.column) in fields and not (declared and found.operator != "=" and _is_text(found.value))
        )
        if self.source.declared is not None and declared is None:
            return Hint(filters=filters, limit=hint.limit, enough=hint.enough)
        named = tuple(
            fields[fold(name)] for name in (hint.columns if declared else hint.named) or () if fold(name) in fields
        )
        implied = partial(self._implied_for_source, hint)
        return Hint(filters=filters, limit=hint.limit, enough=hint.enough, named=named, implied=implied)

    def _implied_for_source(self, hint: Hint, columns: pa.Schema) -> Filter:
        shared = {column: field for column, field in self.columns.items() if field in columns.names}

        def renamed(leaf: Leaf) -> Filter:
            leaf = replace(leaf, other=shared[leaf.other]) if isinstance(leaf, CompareColumns) else leaf
            return replace(leaf, column=shared[leaf.column])

        own = pa.schema(columns.field(field).with_name(column) for column, field in shared.items())
        return map_leaves(hint.implied(own), renamed) if shared else TRUE

    def are_named_in(self, hint: Hint) -> bool:
        """Whether the joint names an added column, and so may have a filter on it."""
        return not {*map(fold, hint.named)}.isdisjoint(map(fold, self.columns))

    def chosen(
        self, hint: Hint, declared: pa.Schema | None, read: ApiRead, *, have_marks: bool
    ) -> Generator[Parent, None, None]:
        """Yield the parents that may have wanted rows. `declared` has the types of the added columns, if any are.

        The whole list is fetched first, as it may shift while children are read; under a limit, only what is needed.
        """
        seen: dict[str, str] = {}
        with closing(self._listed(self.hint_for_source(hint, declared), read)) as pages:
            if declared is None and self.are_named_in(hint):
                parents = self._passing_as_inferred(hint, _KeptPages(pages))
            else:
                is_limited = hint.limit is not None or hint.enough is not None
                parents = _passing(hint, declared, pages if is_limited else _KeptPages(pages))
            for parent in parents:
                self._require_values(parent)
                whole = _digest([parent.values, parent.columns])
                name = parent.part if have_marks else whole
                if name not in seen:
                    seen[name] = whole
                    yield parent
                elif seen[name] != whole:
                    raise self._ambiguous(parent)

    def part_names(self, read: ApiRead) -> list[str]:
        return [parent.part for page in self._listed(Hint(), read) for parent in page]

    def described(self, parent: Parent) -> str:
        """Return a parent's key in words."""
        return redact(", ".join(f"{field} = {as_json(parent.values[field])}" for field in self.key))

    def _listed(self, hint: Hint, read: ApiRead) -> Generator[list[Parent], None, None]:
        unmet, first = set(self.columns.values()), None
        with closing(self.source.parent_rows(hint, read)) as pages:
            for rows in pages:
                if first is None and rows:
                    first = rows[0]
                unmet = {field for field in unmet if all(value_at(row, field) is ABSENT for row in rows)}
                yield [self._parent(row) for row in rows]
        for field in sorted(unmet) if first else ():
            message = f"No row of '{self.source.name}' has '{field}', so that column of '{self._child}' is NULL."
            read.fetch.warnings.append(warning(Code.UNKNOWN_COLUMN, message, suggest(field, first or ())))

    def _parent(self, row: Mapping[str, Any]) -> Parent:
        values = {field: _value(row, field) for field in self._fields}
        columns = {column: _value(row, field) for column, field in self.columns.items()}
        return Parent(values, columns, _digest([as_text(values[field]) for field in self.key]))

    def _passing_as_inferred(self, hint: Hint, pages: "_KeptPages") -> Iterator[Parent]:
        """Return the parents that pass the filter, under the types that all of them give the added columns."""
        typed = JsonRows(hint.earlier)
        for page in filter(None, pages):
            typed.add(pa.array([_as_cell(parent.columns) for parent in page]))
        schema = pa.schema(field for field in typed.schema() if field.name in self.columns)
        if not typed.rows or (wanted := hint.implied(schema)) == TRUE:
            return chain.from_iterable(pages)
        masks = map(mask_of(wanted), typed.reader())
        return compress(chain.from_iterable(pages), chain.from_iterable(mask.to_pylist() for mask in masks))

    def _require_values(self, parent: Parent) -> None:
        for field, value in parent.values.items():
            if value is None:
                known = {name: found for name, found in (parent.values | parent.columns).items() if found is not None}
                which = f" with {redact(as_json(known))[:200]}" if known else ""
                message = (
                    f"A row of '{self.source.name}'{which} has no value for '{field}', which '{self._child}' needs."
                )
                hint = "Check the field's name. To leave such rows out, add it to 'columns' and filter by IS NOT NULL."
                raise RunError(Code.BAD_VALUE, message, hint)

    def _ambiguous(self, parent: Parent) -> RunError:
        message = f"Two different rows of '{self.source.name}' have {self.described(parent)}, "
        message += f"and an incremental load of '{self._child}' keeps one mark for each."
        hint = "Name the fields that tell them apart in 'key' of 'for_each'. If a row changed meanwhile, run again."
        return RunError(Code.BAD_VALUE, message, hint)


class _KeptPages:
    """Pages of parents that wait on disk, for any number of passes."""

    def __init__(self, pages: Iterable[list[Parent]]) -> None:
        self._file = SpillFile(Code.READ_FAILED)
        for page in pages:
            self._file.append(pickle.dumps(page))

    def __iter__(self) -> Iterator[list[Parent]]:
        return (pickle.loads(self._file.read(number)) for number in range(len(self._file)))


def _passing(hint: Hint, declared: pa.Schema | None, pages: Iterable[list[Parent]]) -> Iterator[Parent]:
    if declared is None or (wanted := hint.implied(declared)) == TRUE:
        yield from chain.from_iterable(pages)
        return
    mask = mask_of(wanted)
    for page in filter(None, pages):
        yield from compress(page, mask(to_batch([parent.columns for parent in page], declared, DECLARE)).to_pylist())


def members_of(columns: Mapping[str, Any]) -> str:
    """Return the JSON text of an object, without its braces."""
    return _as_cell(columns)[1:-1]


def _as_cell(columns: Mapping[str, Any]) -> str:
    # Half of a surrogate pair has no UTF-8, and becomes its escape.
    return as_json(columns).encode(errors="backslashreplace").decode()


def _value(row: Mapping[str, Any], field: str) -> Any:
    found = value_at(row, field)
    return None if found is ABSENT else found


def _digest(values: Sequence[object]) -> str:
    return blake2b(as_json(values).encode(errors="backslashreplace"), digest_size=8).hexdigest()


def _is_text(value: pa.Scalar) -> bool:
    return bool(pa.types.is_string(value.type))
