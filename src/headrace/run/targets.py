"""Turns the NAME arguments of a command into joints."""

from collections.abc import Callable, Iterable, Sequence

from headrace.errors import Code, Diagnostic, Diagnostics, ProjectError, suggest
from headrace.plan.graph import Graph
from headrace.spec.model import CheckJoint, Pipeline, SinkJoint
from headrace.sql.quoting import fold
from headrace.tables import REPLACING

_TAG = "--tag "


def with_tags(names: Sequence[str], tags: Sequence[str], tag_all: bool = False) -> tuple[str, ...]:
    """Return the names, and for each tag a name for the joints that have it. With `tag_all`, one for those with all."""
    if tag_all and not tags:
        raise ProjectError(Code.USAGE, "--tag-all needs tags.", "Give --tag for each tag that must be there.")
    tagged = [f"{_TAG}{tag}" for tag in tags]
    return (*names, *([" ".join(tagged)] if tag_all else tagged))


def tags_in(name: str) -> list[str]:
    """Return the tags that a name of `with_tags` stands for. Any other name has none."""
    return name.removeprefix(_TAG).split(f" {_TAG}") if name.startswith(_TAG) else []


class Targets:
    """Finds the sinks and checks that a command works on. No name at all means the whole project."""

    def __init__(self, pipeline: Pipeline, graph: Graph, diagnostics: Diagnostics) -> None:
        self._pipeline = pipeline
        self._graph = graph
        self._diagnostics = diagnostics
        self._checks = [joint for joint in pipeline.joints.values() if isinstance(joint, CheckJoint)]
        self.sink_joints = {name: joint for name, joint in pipeline.joints.items() if isinstance(joint, SinkJoint)}
        self._intermediates = {name for name, joint in self.sink_joints.items() if joint.is_intermediate}

    def named(self, names: Sequence[str]) -> list[str]:
        """Return the joints that the names stand for."""
        pipeline = self._pipeline
        known = {name: (name,) for name in pipeline.names} | dict(pipeline.groups)
        found: list[str] = []
        for name in names:
            if tags := tags_in(name):
                found += self._with_all(tags)
                continue
            matches = known.get(name) or next((to for key, to in known.items() if fold(key) == fold(name)), None)
            if matches is None and not pipeline.is_broken(name):
                message = f"There is no joint, dataflow or stage '{name}'."
                unknown = Diagnostic(Code.UNKNOWN_NAME, message, suggest(name, known)).outlined()
                raise ProjectError.of([*self._diagnostics, unknown])
            found += matches or ()
        return list(dict.fromkeys(found))

    def _with_all(self, tags: Sequence[str]) -> list[str]:
        first, *others = map(self._tagged, tags)
        if found := [name for name in first if all(name in other for other in others)]:
            return found
        message = f"No joint or active dataflow has all of the tags {', '.join(tags)}."
        unknown = Diagnostic(Code.UNKNOWN_NAME, message, "Without --tag-all, one of them is enough.").outlined()
        raise ProjectError.of([*self._diagnostics, unknown])

    def _tagged(self, tag: str) -> list[str]:
        joints = self._pipeline.joints.values()
        if tagged := [joint.name for joint in joints if fold(tag) in map(fold, joint.tags)]:
            return tagged
        known = [other for joint in joints for other in joint.tags]
        hint = suggest(tag, known) if known else "Give joints or dataflows 'tags', such as tags: [daily]."
        unknown = Diagnostic(Code.UNKNOWN_NAME, f"No joint or active dataflow has the tag '{tag}'.", hint).outlined()
        raise ProjectError.of([*self._diagnostics, unknown])

    def sinks(self, names: Sequence[str]) -> list[str]:
        """Return the sinks that the names lead to, in project order."""
        if not names:
            return list(self.sink_joints)
        chosen = self.named(names)
        reached = {*chosen, *self._graph.descendants(name for name in chosen if name not in self.sink_joints)}
        return [name for name in self.sink_joints if name in reached]

    def with_intermediates(self, sinks: Sequence[str], rebuilds: bool) -> list[str]:
        """Put first the intermediate sinks that `sinks` read. A run that `rebuilds` adds none that keeps old rows."""
        above = (self.sink_joints[name] for name in self.intermediates(sinks))
        first = (joint.name for joint in above if not rebuilds or joint.write.mode in REPLACING or joint.name in sinks)
        return list(dict.fromkeys([*first, *sinks]))

    def intermediates(self, sinks: Iterable[str]) -> list[str]:
        """Return the intermediate sinks among `sinks` and all that they read, each after those that it reads."""
        above = self._graph.ancestry(sinks) if self._intermediates else ()
        return [name for name in above if name in self._intermediates]

    def left_out(self, names: Sequence[str], takes: Callable[[str], bool]) -> set[str]:
        """Return those of `sinks` whose label `takes` refuses, with the joints and checks that only they need."""
        sinks = self.sinks(names)
        refused = {name for name in sinks if not takes(self.sink_joints[name].label)}
        if not refused:
            return refused
        taken = [name for name in sinks if name not in refused]
        theirs = self._graph.ancestry([*refused, *self.checks_on(refused)])
        return set(theirs).difference(self._graph.ancestry([*taken, *self.checks_on(taken)]))

    def incremental_sinks(self, names: Sequence[str], *, mirrors: bool = False) -> list[str]:
        """Return those of `sinks` that are loaded by watermark, or are `mirrors`. Raises if the project is invalid."""
        joints = [self.sink_joints[name] for name in self.sinks(names)]
        sinks = [joint.name for joint in joints if joint.write.incremental or (mirrors and joint.mirror)]
        self._diagnostics.raise_errors()
        if names and not sinks and any(joint.mirror for joint in joints):
            message = f"{', '.join(names)} leads to a mirror, which has no watermark."
            raise ProjectError(Code.USAGE, message, "Each run makes it true. 'headrace diff' checks every row.")
        if names and not sinks:
            message = f"{', '.join(names)} leads to no sink with an incremental input."
            raise ProjectError(Code.USAGE, message, "Give the source 'watermark_columns'.")
        return sinks

    def checks_on(self, joints: Iterable[str]) -> list[str]:
        """Return the checks of these joints, and of all that they read."""
        subjects = set(self._graph.ancestry(joints)) if self._checks else ()
        return [check.name for check in self._checks if check.subject in subjects]

    def ends(self, names: Sequence[str]) -> list[str]:
        """Return the sinks that the names lead to, and then the joints that lead to no sink."""
        graph, sinks = self._graph, self.sinks(names)
        served = set(graph.ancestry(sinks))
        if names:
            return sinks + [name for name in self.named(names) if name not in served]
        checks = {check.name for check in self._checks}
        read = {other for name, upstream in graph.upstream.items() if name not in checks for other in upstream}
        loose = (name for name in graph.upstream if name not in read and name not in checks)
        return sinks + [name for name in loose if served.isdisjoint(graph.ancestry([name]))]
