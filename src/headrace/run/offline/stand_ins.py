"""Cuts a pipeline down to what a test computes, with given rows in place of every storage.

Rows for a joint stand for its result. Raw rows stand for the table of a source, and pass its columns, filter and masks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.records.frames import kept_rows
from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, suggest
from headrace.plan.graph import link
from headrace.plan.quarantine import with_quarantines
from headrace.run.offline.joints import as_table, computed, over_raw_rows, plain_source, stated_types, with_all_joints
from headrace.spec.ends import FRAME
from headrace.spec.model import Catalog, CheckJoint, Joint, Pipeline, SinkJoint, SourceJoint
from headrace.spec.offline.model import Fixture, OfflineTest, Target
from headrace.sql.quoting import fold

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


@dataclass(frozen=True)
class _Input:
    """Rows, their name in the test, and the joint that they replace."""

    key: str
    fixture: Fixture
    joint: str
    is_raw: bool


class StandIns:
    """Finds the joints that the names in a test mean."""

    def __init__(self, declared: Pipeline, test: OfflineTest) -> None:
        self._test = test
        names = [*test.inputs, *(target.name for target in test.targets)]
        self._pipeline = pipeline = with_quarantines(with_all_joints(declared, names))
        self._is_of_dataflows = pipeline.connections is not None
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
        audited = {targets[name] for name in checks}
        for name in pending:
            if name in joints:
                continue
            if name in inputs:
                joints[name], catalogs[name] = self._stand_in(inputs[name], read)
            elif name not in declared:
                problems += self._why_broken(name)
            elif isinstance(joint := declared[name], SourceJoint) or (
                test.scope == "joint" and joint.label not in direct
            ):
                problems.append(self._lacks_rows(joint))
            else:
                joints[name] = computed(as_table(joint) if name in audited else joint)
                broken = [other for other in self._graph.missing.get(name, ()) if self._pipeline.is_broken(other)]
                pending += (*self._graph.upstream[name], *(self._joint(other) or other for other in broken))
        Diagnostics(dict.fromkeys(problems)).raise_errors()
        for given in inputs.values():
            if given.joint not in joints and given.key not in test.inherited:
                message = f"The test does not use the input '{given.key}'."
                hint = "Remove it. A joint is not computed if rows are given for it, or only for one that reads it."
                problems.error(Code.NO_EFFECT, message, hint, given.fixture.place)
        problems.raise_errors()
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
        name = (None if self._is_of_dataflows else self._in_group(target.name)) or self._joints.get(fold(target.name))
        if name is None and self._pipeline.is_broken(target.name):
            raise ProjectError.of(self._why_broken(target.name))
        if name is None:
            message = f"There is no {'active dataflow' if self._is_of_dataflows else 'joint'} '{target.name}'."
            raise ProjectError(Code.UNKNOWN_NAME, message, suggest(target.name, self._pipeline.names), target.place)
        return name

    def _checks(self, target: Target, name: str) -> list[str]:
        joints = self._pipeline.joints.values()
        checks = [check for check in joints if isinstance(check, CheckJoint) and check.subject == name]
        if not any(check.severity == "error" for check in checks):
            message = f"The test cannot fail: '{target.name}' has no 'expected' rows, and no check that is an error."
            raise ProjectError(Code.BAD_SETTING, message, "Add 'expected'.", target.place)
        return [check.name for check in checks if not check.rejects]

    def _sources_of(self, name: str) -> list[SourceJoint]:
        """Return the sources that a source joint or a dataflow starts with. Only a dataflow's query has several."""
        joints = self._pipeline.joints
        if isinstance(joints.get(name), SinkJoint) and not self._is_of_dataflows:
            return []
        own = (joints[other] for other in self._graph.ancestry([name]) if joints[other].label == joints[name].label)
        return [joint for joint in own if isinstance(joint, SourceJoint)]

    def _inputs(self, targets: Sequence[str]) -> dict[str, _Input]:
        """Return each input by the joint that it replaces. A test's own goes over an inherited one."""
        test, found = self._test, dict[str, _Input]()
        aliases: dict[str, list[str]] = {}
        for target in targets if self._is_of_dataflows else ():
            for source in (sources := self._sources_of(target)):
                names = [*_table_names(source), *([target, "source"] if len(sources) == 1 else ())]
                for alias in dict.fromkeys(map(fold, names)):
                    aliases.setdefault(alias, []).append(source.name)
        for key, fixture in test.inputs.items():
            if fold(key) in aliases:
                given = [_Input(key, fixture, name, fixture.raw is not False) for name in aliases[fold(key)]]
            elif name := None if aliases else self._joint(key):
                given = [*filter(None, [self._input(key, fixture, name, name in targets)])]
            elif key in test.inherited:
                continue
            else:
                message = f"There is no {'source' if aliases else 'joint'} '{key}'."
                hint = suggest(key, aliases or self._pipeline.names)
                raise ProjectError(Code.UNKNOWN_NAME, message, hint, fixture.place)
            for each in given:
                if (other := found.get(each.joint)) and other.key not in test.inherited:
                    message = f"'{other.key}' and '{key}' are one input."
                    raise ProjectError(Code.DUPLICATE_NAME, message, "Keep one.", fixture.place)
                found[each.joint] = each
        return found

    def _input(self, key: str, fixture: Fixture, name: str, is_target: bool) -> _Input | None:
        """Return what rows for a joint replace. None for inherited ones that this test cannot use."""
        sources = self._sources_of(name)
        if fixture.raw and not sources:
            raise ProjectError(Code.BAD_SETTING, f"'{key}' is no source.", "Remove 'raw'.", fixture.place)
        if sources and (is_target if fixture.raw is None else fixture.raw):
            return _Input(key, fixture, sources[0].name, is_raw=True)
        if not is_target and (self._test.scope != "assembly" or sources or not self._graph.upstream.get(name)):
            return _Input(key, fixture, name, is_raw=False)
        if key in self._test.inherited:
            return None
        why = "it is a target" if is_target else "with scope: assembly, only sources take rows"
        message = f"The test does not use the input '{key}': {why}."
        raise ProjectError(Code.NO_EFFECT, message, "Give rows to what it reads.", fixture.place)

    def _stand_in(self, given: _Input, read: Reader) -> tuple[SourceJoint, Catalog]:
        name, fixture = given.joint, given.fixture
        joint = self._pipeline.joints.get(name)
        if given.is_raw and isinstance(joint, SourceJoint):
            rows = read(fixture, stated_types(joint, self._pipeline))
            source = over_raw_rows(joint, rows.column_names, self._pipeline)
        else:
            rows = read(fixture, {})
            source = replace(plain_source(name, name, fixture.place), part_of=joint.part_of if joint else None)
        return source, Catalog(name, FRAME, {"rows": kept_rows(rows)}, fixture.place)

    def _lacks_rows(self, joint: Joint) -> Diagnostic:
        is_one_of_several = isinstance(joint, SourceJoint) and len(self._sources_of(joint.label)) > 1
        name = joint.table.table if isinstance(joint, SourceJoint) and is_one_of_several else joint.label
        hint = f"Add '{name}' to 'inputs'"
        if self._test.scope == "joint" and not self._sources_of(joint.name):
            hint += ", or remove 'scope: joint' to have it computed"
        elif readers := [other for other in self._graph.descendants([joint.name]) if self._is_between(other, joint)]:
            hint += f", or give rows to a joint that reads it: {', '.join(readers)}"
        message = f"The test '{self._test.name}' gives no rows for '{name}', which it needs."
        return Diagnostic(Code.BAD_SETTING, message, f"{hint}.", self._test.place)

    def _is_between(self, name: str, source: Joint) -> bool:
        targets = [self._target(target) for target in self._test.targets]
        is_named = name in self._pipeline.names and self._pipeline.joints[name].label != source.label
        return is_named and name not in targets and name in self._graph.ancestry(targets)

    def _why_broken(self, name: str) -> list[Diagnostic]:
        message = f"The test '{self._test.name}' needs '{name}', which could not be loaded."
        found = Diagnostic(Code.UNKNOWN_NAME, message, "Set its variables, or give rows for it.", self._test.place)
        return [*(cause for cause in self._pipeline.diagnostics if cause.severity == "error"), found]


def _table_names(source: SourceJoint) -> list[str]:
    """Return the ways to name the table of a dataflow's source: as it is written, and as its connector gets it."""
    table, schema = source.table.table, source.table.namespace
    written = source.settings.get("table") if not source.settings.get("query") or table is None else None
    return [name for name in (table, written, table and schema and f"{schema}.{table}") if name]
