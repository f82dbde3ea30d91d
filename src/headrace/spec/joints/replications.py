"""Reads a replication, and expands it into an ordinary source and sink for each table."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from headrace.errors import Code, Diagnostics, ProjectError
from headrace.options import Options, parse_options
from headrace.spec.documents import Entries, as_mapping
from headrace.spec.joints.checks import build_check, declared_checks
from headrace.spec.joints.declarations import SourceKeys, build_joint
from headrace.spec.keys import RULE_KEYS, RuleList, entries_at, placed
from headrace.spec.mirrors import MIRROR
from headrace.spec.model import Joint, Replication, SinkJoint, SourceJoint
from headrace.spec.patterns import Pattern
from headrace.spec.substitution import items_of
from headrace.spec.table_names import TableTemplate
from headrace.sql.quoting import fold
from headrace.state.checkpoint import TableOrigin
from headrace.tables import ListedTable


class TableKeys(Options, frozen=True, kw_only=True):
    """The keys of one table. Those of its source and its sink are checked as the joints are built."""

    description: Any = None
    tags: Any = None
    engine: Any = None
    quality: Any = None
    sql: Any = None
    columns: Any = None
    filter: Any = None
    limit: Any = None
    native_filter: Any = None
    watermark_columns: Any = None
    watermark: Any = None
    changes: Any = None
    on_bad_row: Any = None
    value_rules: RuleList = None
    hash_columns: RuleList = None
    masking_rules: RuleList = None
    missing_column_policy: Any = None
    options: Any = None
    to_table: str | None = None
    to_options: Any = None
    write_strategy: Any = None
    on_schema_change: Any = None
    per_batch: Any = None
    audit_columns: Any = None
    column_names: Any = None


class ReplicationKeys(TableKeys, frozen=True, kw_only=True, rename={"source": "from"}):
    name: str | None = None
    source: str
    to: str
    tables: str | list[Any] | None = None
    exclude: str | list[Any] | None = None
    each: dict[str, Any] | None = None


_OF_BOTH = ("description", "tags", "engine")
_OF_THE_SINK = (*_OF_BOTH, "write_strategy", "on_schema_change", "per_batch", "audit_columns", "column_names")
_OF_THE_ROWS = ("sql", "columns", "filter", "limit", "native_filter", "quality")
"""Two entries of `each` must not disagree on these, as the one that lost might be a mask."""


def read_replication(entries: Entries, name: str) -> Replication:
    """Check a file's keys, as far as that is possible without its tables."""
    entries.keep_spelling("name", "from", "to", "to_table")
    keys = parse_options(ReplicationKeys, entries, "a replication", entries.where)
    if not re.fullmatch(r"(?!__)[^.]+", name):
        hint = "Rename the file, or give it a 'name', with no dot in it and no two underscores at its start."
        raise ProjectError(Code.BAD_SETTING, f"'{name}' cannot name a replication.", hint, entries.where("name"))
    problems, each = Diagnostics(), []
    declared = as_mapping(entries.get("each"), "'each'", entries.where("each"))
    for text, place in declared.places.items():
        with problems.collect(place):
            own = as_mapping(declared[text], f"The entry '{text}' of 'each'", place)
            own.keep_spelling("to_table")
            parse_options(TableKeys, own, "an entry of 'each'", own.where)
            each.append((Pattern(text, place), own))
    replication = Replication(
        name=name,
        place=entries.place,
        settings=entries,
        catalog=keys.source,
        to=keys.to,
        tables=_patterns(entries, "tables"),
        exclude=_patterns(entries, "exclude"),
        defaults=entries.without("name", "from", "to", "tables", "exclude", "each"),
        each=tuple(each),
    )
    if "tables" in entries and not replication.tables:
        hint = "List tables or patterns; or remove the key, for every table."
        problems.error(Code.BAD_SETTING, "'tables' is empty.", hint, entries.where("tables"))
    problems.raise_errors()
    return replication


def _patterns(entries: Entries, key: str) -> tuple[Pattern, ...]:
    declared = entries.get(key)
    if isinstance(declared, str):
        return (Pattern(declared, entries.where(key)),)
    patterns = []
    for number, (_, place) in enumerate(placed(declared)):
        if not (text := entries[key].spellings[number]):
            hint = "Write a name, or a pattern in quotes. The keys of one table go under 'each'."
            raise ProjectError(Code.BAD_SETTING, f"An entry of '{key}' is not a table's name.", hint, place)
        patterns.append(Pattern(text, place))
    return tuple(patterns)


def expand(replication: Replication, *, to_paths: bool) -> list[Joint]:
    """Return the joints of the chosen tables. `to_paths` says that the sinks' tables are files or folders."""
    tables = _chosen(replication)
    problems, joints = Diagnostics(), list[Joint]()
    entries: dict[ListedTable, list[tuple[Pattern, Entries]]] = {table: [] for table in tables}
    # A name goes over a pattern, and so comes later.
    for pattern, own in sorted(replication.each, key=lambda entry: entry[0].is_name):
        with problems.collect():
            for table in pattern.among(tables, "the tables that are replicated"):
                entries[table].append((pattern, own))
    written: dict[str, ListedTable] = {}
    for table, name in zip(tables, _short_names(tables), strict=True):
        with problems.collect(replication.place):
            keys = _keys(replication.defaults, entries[table], table)
            target = TableTemplate.of(keys, is_path=to_paths).name_for(table)
            if (other := written.setdefault(fold(target), table)) is not table:
                raise _same_name(replication, other, table, target)
            joints += _joints(replication, keys, name, table, target)
    Diagnostics(dict.fromkeys(problems)).raise_errors()
    return joints


def _chosen(replication: Replication) -> list[ListedTable]:
    listed = replication.listed
    problems, wanted, where = Diagnostics(), set[ListedTable](), f"the tables of {replication.title}"
    if not replication.tables:
        wanted = {table for table in listed if table.is_in_scope and not table.is_view}
    for pattern in replication.tables:
        with problems.collect(replication.place):
            wanted.update(pattern.select(listed, where))
    for pattern in replication.exclude:
        with problems.collect(replication.place):
            wanted.difference_update(pattern.among(listed, where))
    problems.raise_errors()
    if not wanted:
        message = f"There is no table to load from {replication.title}."
        hint = "Check its name, the privileges of its user, and what is excluded. A view must be named."
        raise ProjectError(Code.NO_TABLE, message, hint, replication.place)
    return sorted(wanted, key=str)


def _short_names(tables: Sequence[ListedTable]) -> Iterator[str]:
    """Yield a name for each table: its own; with its schema, if several have it; with a number, if that is not all."""
    counts = Counter(fold(table.name) for table in tables)
    seen = Counter(f"{name}:sink" for name in counts)
    for table in tables:
        name = table.name if counts[fold(table.name)] == 1 else str(table)
        seen[fold(name)] += 1
        yield name if seen[fold(name)] == 1 else f"{name}.{seen[fold(name)]}"


def _keys(defaults: Entries, entries: Sequence[tuple[Pattern, Entries]], table: ListedTable) -> Entries:
    """Return the keys of one table: the defaults, and over them its `entries` in order."""
    keys = entries_at(defaults.place, write_strategy=entries_at(defaults.place, mode=MIRROR))
    setters: dict[str, Pattern] = {}
    for pattern, own in ((None, defaults), *entries):
        for key in own:
            if (
                pattern
                and key in _OF_THE_ROWS
                and setters.setdefault(key, pattern) != pattern
                and keys[key] != own[key]
            ):
                message = f"The entries '{setters[key].text}' and '{pattern.text}' both set '{key}' for {table}."
                raise ProjectError(Code.DUPLICATE_NAME, message, "Let only one of them match it.", own.where(key))
            keys.put(key, _over(keys.get(key), own, key), own.where(key), own.spellings.get(key))
            if key not in own.spellings:
                keys.spellings.pop(key, None)
        keys.written = keys.without(*own).written | own.written
    return keys


def _over(old: object, entries: Entries, key: str) -> object:
    """Return a key's value. Options and rules add to the `old` ones, and so does a strategy that keeps the mode."""
    new = entries[key]
    if key in RULE_KEYS:
        rules = (
            placed(each) if isinstance(each, list) else [(each, entries.where(key))] for each in (old, new) if each
        )
        return items_of([(rule, None, place) for own in rules for rule, place in own])
    if key == "write_strategy" and isinstance(new, str):
        new = entries_at(entries.where(key), mode=new)
    if key not in ("options", "to_options", "write_strategy") or not (
        isinstance(old, Entries) and isinstance(new, Entries)
    ):
        return new
    if key == "write_strategy" and new.get("mode", old["mode"]) != old["mode"]:
        return new
    merged = old.without(*new)
    merged.place = new.place
    merged.written |= new.written
    for name in new:
        merged.put(name, new[name], new.where(name), new.spellings.get(name))
    return merged


def _joints(replication: Replication, keys: Entries, name: str, table: ListedTable, target: str) -> list[Joint]:
    """Build the source, the sink and the checks of one table."""
    source_name = f"{replication.name or 'from'}.{name}"
    label = source_name if replication.name else name
    reading = keys.without(*(key for key in keys if key not in SourceKeys.__struct_fields__))
    reading.put("catalog", replication.catalog, replication.settings.where("from"))
    reading.put("table", table.table, keys.place)
    writing = keys.without(*(key for key in keys if key not in _OF_THE_SINK))
    writing.put("catalog", replication.to, replication.settings.where("to"))
    writing.put("table", target, keys.where("to_table"))
    writing.put("upstream", [source_name], keys.place)
    if "to_options" in keys:
        writing.put("options", keys["to_options"], keys.where("to_options"))
    source = cast("SourceJoint", replace(build_joint(reading, source_name, "source"), is_replicated=True))
    sink = cast("SinkJoint", replace(build_joint(writing, f"{source_name}:sink", "sink"), is_replicated=True))
    origin = TableOrigin(storage=replication.storage, namespace=table.namespace, table=table.name)
    checks = declared_checks(keys.get("quality"), keys.where("quality"))
    return [
        replace(source, storage_name=replication.storage_name, part_of=None if replication.name else label),
        replace(sink, part_of=label, origin=origin if replication.name or sink.mirror else None),
        *(build_check(declared, source_name, number) for number, declared in enumerate(checks)),
    ]


def _same_name(replication: Replication, first: ListedTable, second: ListedTable, target: str) -> ProjectError:
    key = "'to_table'" if replication.name else "--to-table"
    hint = f"Set {key} to '{{schema}}_{{table}}', or exclude one of them."
    names = str(first), str(second)
    if first.namespace == second.namespace:
        other_way = "give it a 'to_table' of its own under 'each'" if replication.name else "copy it alone"
        hint, names = f"Exclude one of them, or {other_way}.", (first.table, second.table)
    message = f"The tables {names[0]} and {names[1]} would both be written to '{target}'."
    return ProjectError(Code.DUPLICATE_NAME, message, hint, replication.defaults.where("to_table"))
