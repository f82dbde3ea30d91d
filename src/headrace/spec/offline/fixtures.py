"""Reads the rows of a test in their three shapes: objects, lists under `columns`, or a `file`."""

import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from headrace.errors import Code, Place, ProjectError, suggest
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, Items, as_mapping
from headrace.spec.keys import placed
from headrace.spec.offline.model import Cell, Fixture
from headrace.sql.quoting import fold

_SHAPES = "Give 'rows' as objects, 'columns' and 'rows' as lists, or a 'file'. For no row, write rows: []."


class ExpectedKeys(Options, frozen=True, kw_only=True):
    rows: list[Any] | None = None
    columns: list[Any] | None = None
    types: list[str] | dict[str, str] | None = None
    file: str | None = None
    options: dict[str, Any] | None = None


class InputKeys(ExpectedKeys, frozen=True, kw_only=True):
    raw: bool | None = None


def read_fixture(declared: object, place: Place, folders: Sequence[Path], *, is_input: bool) -> Fixture:
    """Read the rows at `place`. A file is looked for in each of `folders`."""
    what = "an input" if is_input else "'expected'"
    if not isinstance(declared, Entries) or (declared.get("rows") is None) == (declared.get("file") is None):
        if isinstance(declared, Entries):
            parse_options(InputKeys, declared, what, declared.where)
        raise ProjectError(Code.BAD_SETTING, f"{what.capitalize()} needs either 'rows' or 'file'.", _SHAPES, place)
    keys = parse_options(InputKeys if is_input else ExpectedKeys, declared, what, declared.where)
    if (misplaced := "options" if keys.file is None else "columns") in declared:
        message = f"'{misplaced}' does not go with '{'rows' if keys.file is None else 'file'}'."
        raise ProjectError(Code.UNKNOWN_KEY, message, "Remove it.", declared.where(misplaced))
    types = tuple(keys.types) if isinstance(keys.types, list) else keys.types or {}
    columns = _columns(declared) if keys.file is None else {}
    if is_input and keys.file is None and not columns:
        hint = "With no rows, give 'columns' and 'types'."
        raise ProjectError(Code.BAD_SETTING, "This input has no column.", hint, place)
    return Fixture(
        place=place,
        columns=columns,
        types=types if keys.file is not None else types_by_name(types, list(columns), declared.where("types")),
        file=None if keys.file is None else _found(keys.file, folders),
        options=as_mapping(declared.get("options"), "'options'", place),
        raw=keys.raw if isinstance(keys, InputKeys) else None,
    )


def types_by_name(types: Any, names: Sequence[str], place: Place) -> dict[str, str]:
    """Return the `types` of some columns as a mapping, whether they were one or a list."""
    if isinstance(types, tuple):
        if len(types) != len(names):
            message = f"The number of 'types' is {len(types)}, and that of the columns {len(names)}."
            raise ProjectError(Code.BAD_SETTING, message, "List one for each column, or write {column: type}.", place)
        return dict(zip(names, types, strict=True))
    for name in types:
        if name not in names:
            message = f"'types' names '{name}', which is not a column of these rows."
            raise ProjectError(Code.UNKNOWN_COLUMN, message, suggest(name, names), place)
    return dict(types)


def _found(name: str, folders: Sequence[Path]) -> Path:
    """Return the file in the first folder that has it. A new one goes to the first that has its folder."""
    paths = [folder / name for folder in folders]
    # Unlike those of Path, these tests do not raise for a name that is too long.
    existing = (path for path in paths if os.path.isfile(path))  # noqa: PTH113
    return next(existing, None) or next((path for path in paths if os.path.isdir(path.parent)), paths[0])  # noqa: PTH112


def _columns(declared: Entries) -> dict[str, tuple[Cell, ...]]:
    rows = placed(declared["rows"])
    names = _names(declared, [row for row, _ in rows if isinstance(row, Entries)])
    cells: list[list[Cell]] = []
    for row, place in rows:
        if isinstance(row, Entries) and names:
            for key in row.keys() - names:
                message = f"'{key}' is not one of 'columns'."
                raise ProjectError(Code.UNKNOWN_COLUMN, message, suggest(key, names), place)
            cells.append([Cell(row.get(name), row.spellings.get(name), row.where(name)) for name in names])
        elif not isinstance(row, Items) or declared.get("columns") is None or not names:
            raise ProjectError(Code.BAD_SETTING, "This row does not name its columns.", _SHAPES, place)
        elif len(row) != len(names):
            message = f"The number of values in this row is {len(row)}, and that of 'columns' {len(names)}."
            raise ProjectError(Code.BAD_SETTING, message, "Give one for each column. Write null for none.", place)
        else:
            cells.append(list(map(Cell, row, row.spellings, row.places)))
    return {name: tuple(row[position] for row in cells) for position, name in enumerate(names)}


def _names(declared: Entries, objects: Sequence[Entries]) -> list[str]:
    """Return the `columns`; or else the keys of the rows; or, with no rows, those of `types`."""
    if isinstance(stated := declared.get("columns"), Items):
        names = [name or "" for name in stated.spellings]
    elif objects:
        names = list(objects[0])
        for row in objects:
            for key in [key for key in row if key not in names]:
                if meant := get_close_matches(key, [name for name in names if name not in row], 1, 0.8):
                    message = f"This row has '{key}' where those above have '{meant[0]}'."
                    hint = "Correct it. If it is another column, list both in 'columns'."
                    raise ProjectError(Code.UNKNOWN_COLUMN, message, hint, row.where(key))
                names.append(key)
    else:
        names = list(types) if isinstance(types := declared.get("types"), Entries) else []
    if not all(names) or len(set(map(fold, names))) < len(names):
        hint = "Give each column a name that differs from the others by more than its case."
        raise ProjectError(Code.DUPLICATE_COLUMN, "A column has no name of its own.", hint, declared.where("columns"))
    return names
