"""The option `flatten`: the members of nested objects as columns, such as `a.b`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.inference.json.cells import Objects, objects_of
from headrace.connectors.inference.json.cutting import Utf8
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

KeyPath: TypeAlias = tuple[str, ...]


class FlatObjects(Objects):
    """Objects that are opened some levels deep. A key's own column has those of its values that are no objects."""

    def __init__(self, data: Utf8, count: int, levels: int) -> None:
        super().__init__(data, count)
        self.paths: dict[KeyPath, bool] = {}
        """Each key that was met, and whether it needs a column of its own."""
        self._inner: dict[str, Callable[[], pa.Array]] | None = None
        if levels:
            self._inner = {}
            self._open(super().counts(), super().member, (), levels)
        else:
            self.paths = {(key,): True for key in super().counts()}

    def counts(self) -> dict[str, int]:
        return super().counts() if self._inner is None else dict.fromkeys(self._inner, len(self))

    def member(self, key: str) -> pa.Array:
        if self._inner is None:
            return super().member(key)
        return self._inner[key]() if key in self._inner else pa.nulls(len(self), pa.string())

    def keep(self, keys: Iterable[str]) -> None:
        if self._inner is None:
            super().keep(keys)

    def _open(self, keys: Iterable[str], member: Callable[[str], pa.Array], outer: KeyPath, levels: int) -> None:
        assert self._inner is not None
        for key in keys:
            path = (*outer, key)
            if not levels:
                self.paths[path], self._inner[".".join(path)] = True, partial(member, key)
                continue
            cells = member(key)
            is_object = pc.starts_with(cells, "{")
            self.paths[path] = bool(is_object.false_count)
            if is_object.false_count:
                self._inner[".".join(path)] = partial(_other_values, member, key)
            if is_object.true_count:
                inner = objects_of(pc.if_else(is_object, cells, None))
                self._open(inner.counts(), inner.member, path, levels - 1)


def _other_values(member: Callable[[str], pa.Array], key: str) -> pa.Array:
    cells = member(key)
    is_object = pc.starts_with(cells, "{")
    return pc.if_else(is_object, None, cells) if is_object.true_count else cells


class KeyPaths:
    """The keys that the objects of a table have shown so far."""

    def __init__(self) -> None:
        self._paths: dict[KeyPath, bool] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def add(self, paths: Mapping[KeyPath, bool]) -> None:
        for path, has_values in paths.items():
            self._paths[path] = has_values or self._paths.get(path, False)

    def update(self, other: "KeyPaths") -> None:
        self.add(other._paths)

    def columns(self, label: str, known: Collection[str] = ()) -> list[str]:
        """Return the names of the columns, with the members of an object in its place.

        A key with nothing but NULL and `{}` has a column, unless some of the `known` columns are its members.
        """
        places = {path: place for place, path in enumerate(self._paths)}
        parents = {path[:-1] for path in self._paths}
        named: dict[str, KeyPath] = {}
        for path in sorted(self._paths, key=lambda path: [places[path[: end + 1]] for end in range(len(path))]):
            name = ".".join(path)
            is_column = self._paths[path] or not (path in parents or members_among(known, name))
            if is_column and named.setdefault(name, path) != path:
                raise _clash(label, named[name], path)
        return list(named)

    def unopened(self) -> list[str]:
        """Return the names of the keys that may be objects, as they have had no other value."""
        return [".".join(path) for path, has_values in self._paths.items() if not has_values]


def members_among(columns: Iterable[str], name: str) -> list[str]:
    """Return the columns that would come from inside the object of this name."""
    start = fold(name) + "."
    return [column for column in columns if fold(column).startswith(start)]


def flat_row(row: Mapping[str, Any], levels: int, declared: Collection[str], label: str) -> dict[str, Any]:
    """Flatten one parsed object for a declared schema. An object that is declared only as a whole stays whole."""
    flat: dict[str, Any] = {}
    paths: dict[str, KeyPath] = {}
    for path, value in _leaves(row, (), levels, declared):
        name = ".".join(path)
        if paths.setdefault(name, path) != path:
            raise _clash(label, paths[name], path)
        flat[name] = value
    return flat


def _leaves(
    row: Mapping[str, Any], outer: KeyPath, levels: int, declared: Collection[str]
) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in row.items():
        path = (*outer, key)
        if not levels or not (value is None or isinstance(value, dict)):
            yield path, value
            continue
        name = ".".join(path)
        members = members_among(declared, name)
        if name in declared and not members:
            yield path, value
        elif value:
            yield from _leaves(value, path, levels - 1, declared)


def _clash(label: str, *paths: KeyPath) -> RunError:
    one, other = (" in ".join(f"'{key}'" for key in reversed(path)) for path in paths)
    message = f"{label}: `flatten` would make one column '{'.'.join(paths[0])}' of the key {one} and the key {other}."
    return RunError(Code.AMBIGUOUS, message, "Lower `flatten` or remove it, and take the members apart in SQL.")
