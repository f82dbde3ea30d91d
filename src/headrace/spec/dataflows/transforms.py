"""The transforms of a dataflow, as SQL, in their fixed order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostic, Diagnostics, Place, ProjectError, located, warning
from headrace.options import Options, parse_options
from headrace.spec.column_names import AUDIT_COLUMNS, ShapingKeys, cleaned
from headrace.spec.dataflows.hint_types import TypeSystem
from headrace.spec.dataflows.hints import SchemaHint, cast_step, read_hints, zone_step
from headrace.spec.dataflows.steps import TransformStep, column_step, filter_step, hash_step, rule_step
from headrace.spec.dataflows.text_types import ALL
from headrace.spec.documents import Entries, as_mapping, listed
from headrace.spec.keys import MissingColumns, RuleList
from headrace.spec.model import Columns, Masked
from headrace.spec.rules import Rules, entries_of, read_rules
from headrace.spec.rules.columns import find_column
from headrace.spec.rules.secrecy import Use, masked_columns, use_of
from headrace.sql.expression import Expression
from headrace.sql.quoting import fold
from headrace.sql.syntax import Unparsable
from headrace.tables import REQUEST_END

_HIDDEN = ("__file_name", "__file_path", "__file_modification_time", REQUEST_END)


class TransformKeys(Options, frozen=True, kw_only=True):
    value_rules: RuleList = None
    hash_columns: RuleList = None
    masking_rules: RuleList = None
    schema_hints: list[Any] | dict[str, Any] | None = None
    deduplicate_columns: str | list[str] | None = None
    latest_data_columns: str | list[str] | None = None
    additional_columns: list[Any] | dict[str, Any] | None = None
    filter_expression: str | None = None
    select_columns: list[str] | None = None
    drop_columns: list[str] | None = None
    rename_columns: dict[str, str] | None = None
    configure: dict[str, Any] | None = None


class TransformSettings(Options, frozen=True, kw_only=True):
    deduplicate_by_rank: bool = False
    missing_column_policy: MissingColumns = "error"
    convert_timestamp_ntz: bool = False
    timestamp_timezone: str | None = None


class ColumnKeys(Options, frozen=True, kw_only=True):
    column: str
    expression: str | None = None


@dataclass(frozen=True)
class _Computed:
    column: str
    expression: Expression
    place: Place

    @property
    def step(self) -> TransformStep:
        return column_step(self.column, self.expression.text, self.place)


@dataclass(frozen=True)
class Transforms:
    """The transforms of one dataflow, and the partition columns of its destination."""

    entries: Entries
    keys: TransformKeys
    settings: TransformSettings
    shaping: ShapingKeys
    rules: Rules
    hints: list[SchemaHint]
    zone: TransformStep | None
    additional: list[_Computed]
    filter: Expression | None
    partitions: list[str]
    partition_values: list[_Computed]
    warnings: tuple[Diagnostic, ...]
    kept: tuple[str, ...] = ()
    """Hidden columns of the source that are written, though no transform names them."""
    text_types: tuple[str, ...] = ()
    """The source's types that a hash takes as text."""

    def keeping(self, columns: Sequence[str]) -> "Transforms":
        return replace(self, kept=tuple(name for name in _HIDDEN if name in columns))

    @property
    def computed(self) -> list[str]:
        """The columns that expressions add or replace."""
        return [found.column for found in (*self.additional, *self.partition_values)]

    @property
    def added(self) -> tuple[str, ...]:
        hashes = (rule.target for rule in self.rules.hashes if rule.target)
        return (*hashes, *self.computed, *(self.keys.rename_columns or {}).values())

    @property
    def texts(self) -> list[str]:
        """The columns of the source that a rule takes as text."""
        made = set(map(fold, (*self.added, *(hint.column for hint in self.hints))))
        cleaned = [name for rule in self.rules.values if rule.needs_text for name in rule.columns]
        later = [rule for rule in self.rules.masks if rule.needs_text]
        later += self.rules.hashes if self.text_types == ALL else ()
        return [*cleaned, *(name for rule in later for name in rule.columns if fold(name) not in made)]

    def final_name(self, column: str) -> str:
        """The name of a column after `rename_columns`. A destination may give it as it is before or after."""
        renames = self.keys.rename_columns or {}
        is_final = fold(column) in map(fold, renames.values())
        return column if is_final else next((new for old, new in renames.items() if fold(old) == fold(column)), column)

    def first_name(self, column: str) -> str:
        """The name of a column before `rename_columns`."""
        renames = (self.keys.rename_columns or {}).items()
        return next((old for old, new in renames if self.is_among(column, [new])), column)

    def is_among(self, column: str, names: Iterable[str]) -> bool:
        return self.among(column, names) is not None

    def among(self, column: str, names: Iterable[str]) -> str | None:
        """Find a key, a partition or a watermark column, which may be named as it is before or after cleaning."""
        known = {fold(name): name for name in names}
        clean = {fold(cleaned(name, self.shaping.column_names)): name for name in known.values()}
        return known.get(fold(column)) or clean.get(fold(cleaned(column, self.shaping.column_names)))

    def find(self, column: str, names: Columns | None, place: Place) -> str:
        return self.among(column, names or ()) or find_column(column, names, place)

    def passes_on(self, column: str) -> bool:
        """Whether a column of the source is sure to reach the destination as it was read."""
        changed = [name for rule in (*self.rules.values, *self.rules.masks) for name in rule.columns]
        changed += [*(hint.column for hint in self.hints), *self.computed, *(self.keys.drop_columns or ())]
        changed += set(_HIDDEN).difference(self.keys.select_columns or (), self.kept)
        changed += AUDIT_COLUMNS if self.shaping.audit_columns else ()
        kept = [*self.keys.select_columns, *self.partitions, *self.kept] if self.keys.select_columns else [column]
        return not self.zone and self.is_among(column, kept) and not self.is_among(column, changed)

    def masked(self, in_source: Sequence[Use], *, has_native_sql: bool) -> Masked | None:
        uses = [*in_source, *((hint.column, [hint.column]) for hint in self.hints)]
        uses += (use_of(found.column, found.expression) for found in (*self.additional, *self.partition_values))
        if self.filter:
            uses.append(use_of(None, self.filter))
        return masked_columns(self.rules.masks, uses, has_native_sql=has_native_sql)

    def steps(self, early: TransformStep | None, late: TransformStep | None) -> Iterator[TransformStep]:
        """Yield all steps but the projection. `early` and `late` deduplicate, before and after the filter."""
        yield from map(rule_step, self.rules.values)
        if self.hints:
            yield cast_step(self.hints, self.entries.where("schema_hints"))
        if self.zone:
            yield self.zone
        typed = [*(hint.column for hint in self.hints), *(rule.target or "" for rule in self.rules.hashes)]
        yield from (hash_step(rule, self.text_types, typed) for rule in self.rules.hashes)
        if early:
            yield early
        yield from (found.step for found in self.additional)
        if self.filter:
            yield filter_step(self.filter.text, self.entries.where("filter_expression"))
        yield from (found.step for found in self.partition_values)
        if late:
            yield late
        yield from map(rule_step, self.rules.masks)

    def check_masks(self, merge_keys: Sequence[str]) -> None:
        """Raise if a mask could give different keys or partitions one value."""
        kept = list(map(self.first_name, (*merge_keys, *self.partitions)))
        for rule in self.rules.masks:
            if masked := [name for name in rule.columns if self.is_among(name, kept)]:
                message = f"'{masked[0]}' is a merge key or a partition column, and cannot be masked."
                hint = "Use a hash of it as the key, from 'hash_columns'."
                raise ProjectError(Code.BAD_SETTING, message, hint, rule.place)

    def hidden_columns(self, ordering: Sequence[str]) -> list[str]:
        """The columns that a source has only when they are named, and that a transform names."""
        keys = self.keys
        expressions = [self.filter, *(found.expression for found in (*self.additional, *self.partition_values))]
        named = {fold(name.parts[0]) for found in filter(None, expressions) for name in found.names}
        named.update(listed(keys.deduplicate_columns), ordering, keys.select_columns or (), keys.rename_columns or ())
        named.update(name for rule in self.rules.all for name in rule.columns)
        return [name for name in _HIDDEN if name in (*named, *self.partitions, *self.kept)]


def read_transforms(entries: Entries, destination: Entries, system: TypeSystem, shaping: ShapingKeys) -> Transforms:
    problems = Diagnostics()
    entries.keep_spelling("filter_expression")
    keys, settings, condition, zone = TransformKeys(), TransformSettings(), None, None
    with problems.collect():
        keys = parse_options(TransformKeys, entries, "a dataflow's transform", entries.where)
        own = as_mapping(entries.get("configure"), "'configure'", entries.where("configure"))
        settings = parse_options(TransformSettings, own, "a transform's 'configure'", own.where)
    if keys.select_columns and keys.drop_columns:
        message = "A transform has 'select_columns' or 'drop_columns', not both."
        problems.error(Code.BAD_SETTING, message, "Keep one.", entries.where("drop_columns"))
    if keys.filter_expression:
        with problems.collect():
            condition = _expression(keys.filter_expression, Code.SOURCE_BAD_FILTER, entries.where("filter_expression"))
    with problems.collect():
        rules = read_rules(entries, skips_missing=settings.missing_column_policy == "ignore")
    hints = read_hints(entries_of(entries, "schema_hints", problems), system, problems)
    if settings.convert_timestamp_ntz:
        with problems.collect(own.where("timestamp_timezone")):
            zone = zone_step(settings.timestamp_timezone, hints, own.where("convert_timestamp_ntz"))
    elif settings.timestamp_timezone:
        message, hint = "'timestamp_timezone' has no effect.", "Add convert_timestamp_ntz: true, or remove it."
        problems.append(warning(Code.NO_EFFECT, message, hint, own.where("timestamp_timezone")))
    additional, partitions, values = [], [], []
    for item in entries_of(entries, "additional_columns", problems):
        with problems.collect(item.place):
            additional += _computed(item, "an additional column", is_needed=True)
    for item in entries_of(destination, "partition_columns", problems, short="column"):
        with problems.collect(item.place):
            values += _computed(item, "a partition column", is_needed=False)
            partitions.append(item["column"])
    problems.raise_errors()
    return Transforms(
        entries, keys, settings, shaping, rules, hints, zone, additional, condition, partitions, values, tuple(problems)
    )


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
