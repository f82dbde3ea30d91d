"""Cuts a pipeline down to what a test computes, with given rows in place of every storage.

Rows for a joint stand for its result. Raw rows stand for the table of a source, and pass its columns, filter and masks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.records.frames import kept_rows
from headrace.errors import Code, Diagnostic, Diagnostics, Place, ProjectError, suggest
from headrace.plan.graph import link
from headrace.plan.quarantine import with_quarantines
from headrace.spec.ends import FRAME
from headrace.spec.joints.replications import expand
from headrace.spec.keys import entries_at
from headrace.spec.model import Catalog, CheckJoint, Joint, Pipeline, SinkJoint, SourceJoint, SqlJoint
from headrace.spec.offline.model import Fixture, OfflineTest, Target
from headrace.sql.quoting import fold
from headrace.sql.selection import Selection, Star, read_filter
from headrace.tables import ListedTable, TableRef

Reader = Callable[[Fixture, Mapping[str, str]], pa.Table]
"""Gives the rows of a fixture, with these types for the columns that it gives none."""


@dataclass(frozen=True)
class Isolated:
    """The pipeline of one test."""

    pipeline: Pipeline
    joints: Mapping[str, str]
    """By the name of each target in the test, its joint."""
    checks: Mapping[str, Sequence[str]]
    """The same for the checks of each target that expects no rows."""


def plain_source(name: str, catalog: str, place: Place, options: Mapping[str, object] = {}) -> SourceJoint:
    """Return a source of all rows and columns of a catalog that is one table."""
    table, selection = TableRef(options=options), Selection((Star(place),))
    return SourceJoint(
        name=name, place=place, settings=entries_at(place), catalog=catalog, table=table, selection=selection
    )


class StandIns:
    """Finds the joints that the names in a test mean."""

    def __init__(self, declared: Pipeline, test: OfflineTest) -> None:
        self._test = test
        names = [*test.inputs, *(target.name for target in test.targets)]
        self._pipeline = pipeline = with_quarantines(_with_tables(declared, names))
        self._graph = link(pipeline)
        self._joints = {fold(name): name for name in pipeline.joints if not name.startswith("__")}

    def isolated(self, read: Reader) -> Isolated:
        """Return the test's pipeline. Raises if it lacks rows for a joint, or has rows that it does not use."""
        test, declared = self._test, self._pipeline.joints
        targets = {target.name: self._target(target) for target in test.targets}
        checks = {t.name: self._checks(t, targets[t.name]) for t in test.targets if t.expected is None}
        inputs = self._inputs(list(targets.values()))
        joints: dict[str, Joint] = {}
        catalogs: dict[str, Catalog] = {}
        problems = Diagnostics()
        pending = [*targets.values(), *(name for found in checks.values() for name in found)]
        direct = {declared[name].label for name in pending}
        for name in pending:
            if name in joints:
                continue
            if name in inputs:
                joints[name], catalogs[name] = self._stand_in(name, *inputs[name][1:], read)
            elif name not in declared:
                problems += self._why_broken(name)
            elif isinstance(joint := declared[name], SourceJoint) or (
                test.scope == "joint" and joint.label not in direct
            ):
                problems.append(self._lacks_rows(joint))
            else:
                joints[name] = _computed(joint)
                broken = [other for other in self._graph.missing.get(name, ()) if self._pipeline.is_broken(other)]
                pending += (*self._graph.upstream[name], *(self._joint(other) or other for other in broken))
        Diagnostics(dict.fromkeys(problems)).raise_errors()
        for name, (key, fixture, _) in inputs.items():
            if name not in joints and key not in test.inherited:
                hint = "Remove it. A joint is not computed if rows are given for it, or only for one that reads it."
                problems.error(Code.NO_EFFECT, f"The test does not use the input '{key}'.", hint, fixture.place)
        problems.raise_errors()
        # A replication only tells that a name with a dot is one name.
        pipeline = replace(self._pipeline, catalogs=catalogs, joints=joints, groups={}, refused={}, diagnostics=())
        return Isolated(pipeline, targets, checks)

    def _joint(self, name: str) -> str | None:
        """Return the joint that SQL means by a name. One that could not be loaded can still be given rows."""
        found = self._joints.get(fold(name)) or self._in_group(name)
        return found or next((other for other in self._pipeline.broken if fold(other) == fold(name)), None)

    def _in_group(self, name: str) -> str | None:
        groups = [members for group, members in self._pipeline.groups.items() if fold(group) == fold(name)]
        return groups[0][0] if groups and len(groups[0]) == 1 else None

    def _target(self, target: Target) -> str:
        """Return the joint that a command means by the name, which is the sink if another joint has it too."""
        is_of_dataflows = self._pipeline.connections is not None
        name = (None if is_of_dataflows else self._in_group(target.name)) or self._joints.get(fold(target.name))
        if name is None and self._pipeline.is_broken(target.name):
            raise ProjectError.of(self._why_broken(target.name))
        if name is None:
            message = f"There is no {'active dataflow' if is_of_dataflows else 'joint'} '{target.name}'."
            raise ProjectError(Code.UNKNOWN_NAME, message, suggest(target.name, self._pipeline.names), target.place)
        return name

    def _checks(self, target: Target, name: str) -> list[str]:
        joints = self._pipeline.joints
        checks = [
            check.name
            for check in joints.values()
            if isinstance(check, CheckJoint) and check.subject == name and not check.rejects
        ]
        if not checks:
            message = f"The test cannot fail: '{target.name}' has no 'expected' rows, and no checks."
            raise ProjectError(Code.BAD_SETTING, message, "Add 'expected'.", target.place)
        return checks

    def _source_of(self, name: str) -> SourceJoint | None:
        """Return the source that a source joint or a dataflow starts with."""
        joints = self._pipeline.joints
        if isinstance(joints.get(name), SinkJoint) and self._pipeline.connections is None:
            return None
        own = (joints[other] for other in self._graph.ancestry([name]) if joints[other].label == joints[name].label)
        return next((joint for joint in own if isinstance(joint, SourceJoint)), None)

    def _inputs(self, targets: Sequence[str]) -> dict[str, tuple[str, Fixture, bool]]:
        """Return, by the joint that it replaces, each input's name, its rows, and whether those are raw."""
        test, found = self._test, dict[str, tuple[str, Fixture, bool]]()
        aliases: dict[str, list[str]] = {}
        for target in targets if self._pipeline.connections is not None else ():
            if source := self._source_of(target):
                table = source.table
                for alias in {"source", table.table, f"{table.namespace}.{table.table}"} - {None}:
                    aliases.setdefault(fold(str(alias)), []).append(target)
        for key, fixture in test.inputs.items():
            names = aliases.get(fold(key)) or [*filter(None, [self._joint(key)])]
            if not names and key not in test.inherited:
                hint = suggest(key, [*aliases] or self._pipeline.names)
                message = f"There is no {'source' if aliases else 'joint'} '{key}'."
                raise ProjectError(Code.UNKNOWN_NAME, message, hint, fixture.place)
            for name in names:
                source, is_target = self._source_of(name), name in targets
                if fixture.raw and source is None:
                    raise ProjectError(Code.BAD_SETTING, f"'{key}' is no source.", "Remove 'raw'.", fixture.place)
                is_raw = is_target if fixture.raw is None else fixture.raw
                is_skipped = test.scope == "assembly" and source is None and self._graph.upstream.get(name)
                if source and (is_raw or (is_target and source.name != name)):
                    name = source.name
                elif is_target or is_skipped:
                    if key in test.inherited:
                        continue
                    why = "it is a target" if is_target else "with scope: assembly, only sources take rows"
                    message = f"The test does not use the input '{key}': {why}."
                    raise ProjectError(Code.NO_EFFECT, message, "Give rows to what it reads.", fixture.place)
                if name in found and found[name][0] not in test.inherited:
                    message = f"'{found[name][0]}' and '{key}' are one input."
                    raise ProjectError(Code.DUPLICATE_NAME, message, "Keep one.", fixture.place)
                found[name] = key, fixture, is_raw
        return found

    def _stand_in(self, name: str, fixture: Fixture, is_raw: bool, read: Reader) -> tuple[SourceJoint, Catalog]:
        joint, types = self._pipeline.joints.get(name), dict[str, str]()
        source = replace(plain_source(name, name, fixture.place), part_of=joint.part_of if joint else None)
        if is_raw and isinstance(joint, SourceJoint):
            selection = joint.selection
            if native := joint.native_filter:
                conditions = read_filter(self._pipeline.variables.in_sql(native.sql, native.place), native.place)
                selection = replace(selection, filter=(*conditions, *selection.filter))
            source = replace(source, place=joint.place, selection=selection, added_columns=joint.added_columns)
            # The types that a file source states, which keep a code such as 007 as text.
            if (catalog := self._pipeline.catalogs.get(joint.catalog)) and catalog.type == "filesystem":
                for options in (catalog.options, joint.table.options):
                    types |= stated if isinstance(stated := options.get("types"), dict) else {}
        return source, Catalog(name, FRAME, {"rows": kept_rows(read(fixture, types))}, fixture.place)

    def _lacks_rows(self, joint: Joint) -> Diagnostic:
        hint = f"Add '{joint.label}' to 'inputs'"
        if self._test.scope == "joint" and not self._source_of(joint.name):
            hint += ", or remove 'scope: joint' to have it computed"
        elif readers := [name for name in self._graph.descendants([joint.name]) if self._is_between(name, joint)]:
            hint += f", or give rows to a joint that reads it: {', '.join(readers)}"
        message = f"The test '{self._test.name}' gives no rows for '{joint.label}', which it needs."
        return Diagnostic(Code.BAD_SETTING, message, f"{hint}.", self._test.place)

    def _is_between(self, name: str, source: Joint) -> bool:
        targets = [self._target(target) for target in self._test.targets]
        is_named = name in self._pipeline.names and self._pipeline.joints[name].label != source.label
        return is_named and name not in targets and name in self._graph.ancestry(targets)

    def _why_broken(self, name: str) -> list[Diagnostic]:
        message = f"The test '{self._test.name}' needs '{name}', which could not be loaded."
        found = Diagnostic(Code.UNKNOWN_NAME, message, "Set its variables, or give rows for it.", self._test.place)
        return [*(cause for cause in self._pipeline.diagnostics if cause.severity == "error"), found]


def _computed(joint: Joint) -> Joint:
    """Return a joint with no storage and no engine of its own. A sink is its query."""
    joint = replace(joint, settings=joint.settings.without("engine"))
    if isinstance(joint, SinkJoint):
        return SqlJoint(**{key: getattr(joint, key) for key in SqlJoint.__dataclass_fields__ if key != "type"})
    return joint


def _with_tables(pipeline: Pipeline, names: Sequence[str]) -> Pipeline:
    """Give each replication the tables that a test names, such as `orders` for `shop.orders`."""
    joints = dict(pipeline.joints)
    for replication in pipeline.replications:
        if tables := tuple(dict.fromkeys(_tables(replication.name or "", names))):
            each = tuple(entry for entry in replication.each if any(map(entry[0].matches, tables)))
            own = replace(replication, listed=tables, tables=(), exclude=(), each=each)
            joints |= {joint.name: joint for joint in expand(own, to_paths=False)}
    return replace(pipeline, joints=joints)


def _tables(replication: str, names: Sequence[str]) -> Iterator[ListedTable]:
    for owner, _, table in (name.removesuffix(":sink").partition(".") for name in names):
        if table and fold(owner) == fold(replication):
            yield ListedTable(table, table)
