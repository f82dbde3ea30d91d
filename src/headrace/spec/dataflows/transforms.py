"""The transforms of a dataflow, as SQL, in their fixed order."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostics, Place, ProjectError, located, suggest
from headrace.options import Options, parse_options
from headrace.spec.dataflows.hints import SchemaHint, read_hint
from headrace.spec.documents import Entries, listed
from headrace.spec.keys import mappings
from headrace.spec.model import Text
from headrace.sql.expression import Expression
from headrace.sql.quoting import fold, quote_name, quote_names
from headrace.sql.syntax import Unparsable

_REFUSED = ("value_rules", "hash_columns", "masking_rules")
_HIDDEN = ("__file_name", "__file_path", "__file_modification_time")


class TransformKeys(Options, frozen=True, kw_only=True):
    schema_hints: list[Any] | None = None
    deduplicate_columns: str | list[str] | None = None
    latest_data_columns: str | list[str] | None = None
    additional_columns: list[Any] | None = None
    filter_expression: str | None = None
    select_columns: list[str] | None = None
    drop_columns: list[str] | None = None
    rename_columns: dict[str, str] | None = None


class ColumnKeys(Options, frozen=True, kw_only=True):
    column: str
    expression: str | None = None


@dataclass(frozen=True)
class TransformStep:
    """One SELECT. `outputs` lists its columns, given the names of its input's, or None if they are unknown."""

    place: Place
    outputs: Callable[[Sequence[str] | None], str] = lambda _: "*"
    ending: str = ""

    def over(self, joint: str) -> tuple[Text, Callable[[Sequence[str]], str]]:
        def sql(names: Sequence[str] | None) -> str:
            with located(self.place):
                return f"SELECT {self.outputs(names)} FROM {quote_name(joint)}{self.ending}"

        return Text(sql(None), self.place), sql


@dataclass(frozen=True)
class _Computed:
    column: str
    expression: Expression
    place: Place

    def outputs(self, names: Sequence[str] | None) -> str:
        """The input's columns and this one. A column of the same name is replaced where it stands."""
        item = f"{self.expression.text} AS {quote_name(self.column)}"
        return f"* REPLACE ({item})" if fold(self.column) in map(fold, names or ()) else f"*, {item}"


@dataclass(frozen=True)
class Transforms:
    """The transforms of one dataflow, and the partition columns of its destination."""

    entries: Entries
    keys: TransformKeys
    hints: list[SchemaHint]
    additional: list[_Computed]
    filter: Expression | None
    partitions: list[str]
    partition_values: list[_Computed]

    @property
    def added(self) -> tuple[str, ...]:
        computed = (found.column for found in (*self.additional, *self.partition_values))
        return (*computed, *(self.keys.rename_columns or {}).values())

    def final_name(self, column: str) -> str:
        """The name of a column after `rename_columns`. A destination may give it as it is before or after."""
        renames = self.keys.rename_columns or {}
        is_final = fold(column) in map(fold, renames.values())
        return column if is_final else next((new for old, new in renames.items() if fold(old) == fold(column)), column)

    def steps(self, watermarks: Sequence[str], merge_keys: Sequence[str]) -> Iterator[TransformStep]:
        where = self.entries.where
        if self.hints:
            yield TransformStep(where("schema_hints"), self._casts)
        keys, latest = listed(self.keys.deduplicate_columns), listed(self.keys.latest_data_columns)
        if latest and not (keys := keys or tuple(merge_keys)):
            message = "'latest_data_columns' needs a key to choose among the rows of."
            raise ProjectError(Code.BAD_SETTING, message, "Add 'deduplicate_columns'.", where("latest_data_columns"))
        if keys:
            order = ", ".join(f"{quote_name(column)} DESC" for column in latest or watermarks)
            over = f"PARTITION BY {quote_names(keys)}" + (f" ORDER BY {order}" if order else "")

            def outputs(names: Sequence[str] | None) -> str:
                for setting, columns in (("deduplicate_columns", keys), ("latest_data_columns", latest)):
                    for column in columns:
                        _find(column, names, where(setting))
                return "*"

            yield TransformStep(where("deduplicate_columns"), outputs, f" QUALIFY row_number() OVER ({over}) = 1")
        yield from (TransformStep(found.place, found.outputs) for found in self.additional)
        if self.filter:
            yield TransformStep(where("filter_expression"), ending=f" WHERE {self.filter.text}")
        yield from (TransformStep(found.place, found.outputs) for found in self.partition_values)

    def _casts(self, names: Sequence[str] | None) -> str:
        for hint in self.hints:
            _find(hint.column, names, hint.place)
        return f"* REPLACE ({', '.join(f'{hint.sql} AS {quote_name(hint.column)}' for hint in self.hints)})"

    def projection(self, watermarks: Sequence[str]) -> TransformStep:
        keys, where = self.keys, self.entries.where
        renames = keys.rename_columns or {}
        before = {fold(new): old for old, new in renames.items()}
        partitions = [before.get(fold(name), name) for name in self.partitions]
        if needed := [name for name in keys.drop_columns or () if fold(name) in map(fold, partitions)]:
            message, hint = f"'{needed[0]}' partitions the destination.", "Take it out of 'drop_columns'."
            raise ProjectError(Code.BAD_SETTING, message, hint, where("drop_columns"))

        def outputs(names: Sequence[str] | None) -> str:
            if names is None and not keys.select_columns:
                return "*"
            if keys.select_columns:
                kept = [_find(name, names, where("select_columns")) for name in keys.select_columns]
                kept += [_find(name, names, self.entries.place) for name in partitions]
            else:
                dropped = {_find(name, names, where("drop_columns")) for name in keys.drop_columns or ()}
                dropped |= set(self.hidden_columns(watermarks)) - {*renames, *self.partitions, *self.added}
                kept = [name for name in names or () if name not in dropped]
            kept = list(dict.fromkeys(kept))
            new = {_find(old, kept, where("rename_columns")): name for old, name in renames.items()}
            final = [fold(new.get(name, name)) for name in kept]
            if twice := [name for name in new.values() if final.count(fold(name)) > 1]:
                message = f"After the renames there are two columns named '{twice[0]}'."
                raise ProjectError(Code.DUPLICATE_COLUMN, message, "Drop or rename the other.", where("rename_columns"))
            return ", ".join(quote_name(old) + (f" AS {quote_name(new[old])}" if old in new else "") for old in kept)

        return TransformStep(where("select_columns" if keys.select_columns else "drop_columns"), outputs)

    def hidden_columns(self, watermarks: Sequence[str]) -> list[str]:
        """The columns that a file source has only when they are named, and that a transform names."""
        keys = self.keys
        expressions = [self.filter, *(found.expression for found in (*self.additional, *self.partition_values))]
        named = {fold(name.parts[0]) for found in filter(None, expressions) for name in found.names}
        latest = listed(keys.latest_data_columns) or (watermarks if keys.deduplicate_columns else ())
        named.update(listed(keys.deduplicate_columns), latest, keys.select_columns or (), keys.rename_columns or ())
        return [name for name in _HIDDEN if name in named or name in self.partitions]


def _find(name: str, names: Sequence[str] | None, place: Place) -> str:
    found = name if names is None else next((known for known in names if fold(known) == fold(name)), None)
    if found is None:
        raise ProjectError(Code.UNKNOWN_COLUMN, f"There is no column '{name}' here.", suggest(name, names or ()), place)
    return found


def read_transforms(entries: Entries, destination: Entries) -> Transforms:
    problems = Diagnostics()
    for key in _REFUSED:
        if key in entries:
            hint = "Write it as an expression in 'additional_columns', which may replace a column."
            problems.error(Code.UNSUPPORTED, f"'{key}' is not supported.", hint, entries.where(key))
    entries.keep_spelling("filter_expression")
    keys, condition = TransformKeys(), None
    with problems.collect():
        keys = parse_options(TransformKeys, entries.without(*_REFUSED), "a dataflow's transform", entries.where)
    if keys.select_columns and keys.drop_columns:
        message = "A transform has 'select_columns' or 'drop_columns', not both."
        problems.error(Code.BAD_SETTING, message, "Keep one.", entries.where("drop_columns"))
    if keys.filter_expression:
        with problems.collect():
            condition = _expression(keys.filter_expression, Code.SOURCE_BAD_FILTER, entries.where("filter_expression"))
    hints, additional, partitions, values = [], [], [], []
    for item in _items(entries, "schema_hints", problems):
        with problems.collect(item.place):
            hints.append(read_hint(item))
    for item in _items(entries, "additional_columns", problems):
        with problems.collect(item.place):
            additional += _computed(item, "an additional column", is_needed=True)
    for item in _items(destination, "partition_columns", problems, short="column"):
        with problems.collect(item.place):
            values += _computed(item, "a partition column", is_needed=False)
            partitions.append(item["column"])
    problems.raise_errors()
    return Transforms(entries, keys, hints, additional, condition, partitions, values)


def _items(owner: Entries, key: str, problems: Diagnostics, short: str | None = None) -> list[Entries]:
    return list(mappings(owner.get(key), f"An entry of '{key}'", problems, short))


def _computed(item: Entries, what: str, *, is_needed: bool) -> list[_Computed]:
    item.keep_spelling("column", "expression")
    keys = parse_options(ColumnKeys, item, what, item.where)
    if not keys.column or (is_needed and not keys.expression):
        raise ProjectError(Code.BAD_SETTING, f"'column' or 'expression' is missing from {what}.", "Add it.")
    if not keys.expression:
        return []
    place = item.where("expression")
    return [_Computed(keys.column, _expression(keys.expression, Code.SOURCE_BAD_COLUMN, place), place)]


def _expression(sql: str, code: Code, place: Place) -> Expression:
    try:
        with located(place):
            expression = Expression.parse(sql)
    except Unparsable as error:
        message = f"This is not exactly one valid expression: {error}."
        raise ProjectError(code, message, "Write one expression of DuckDB SQL.", place) from error
    if expression.subqueries:
        message = "A transform cannot have a subquery."
        raise ProjectError(Code.SOURCE_SUBQUERY, message, "Use the source's 'query', or a joint project.", place)
    return expression
