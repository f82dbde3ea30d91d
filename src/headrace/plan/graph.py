"""Which joint reads which."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from headrace.errors import Code, Diagnostic, Diagnostics, suggest
from headrace.spec.model import Pipeline, SourceJoint, SqlJoint
from headrace.sql.quoting import fold
from headrace.sql.syntax import Syntax
from headrace.sql.tables import table_names


@dataclass(frozen=True)
class Graph:
    """The joints in topological order with their inputs, and the SQL of those whose names all resolve."""

    upstream: Mapping[str, tuple[str, ...]]
    syntax: Mapping[str, Syntax]
    diagnostics: tuple[Diagnostic, ...]

    def ancestry(self, names: Iterable[str]) -> list[str]:
        """Return `names` and all that they read, in order."""
        return self._reachable(names, self.upstream)

    def descendants(self, names: Iterable[str]) -> list[str]:
        """Return `names` and all that reads them, in order."""
        return self._reachable(names, self._downstream)

    def _reachable(self, names: Iterable[str], edges: Mapping[str, Collection[str]]) -> list[str]:
        found = frontier = {name for name in names if name in self.upstream}
        while frontier := {other for name in frontier for other in edges[name] if other not in found}:
            found |= frontier
        return sorted(found, key=self._positions.__getitem__)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.upstream)}

    @cached_property
    def _downstream(self) -> dict[str, list[str]]:
        readers: dict[str, list[str]] = {name: [] for name in self.upstream}
        for name, upstream in self.upstream.items():
            for other in upstream:
                readers[other].append(name)
        return readers


def link(pipeline: Pipeline) -> Graph:
    problems = Diagnostics()
    known = {fold(name): name for name in pipeline.joints}
    broken = set(map(fold, pipeline.broken))
    upstream: dict[str, tuple[str, ...]] = dict.fromkeys(pipeline.joints, ())
    parsed: dict[str, Syntax] = {}
    for joint in pipeline.joints.values():
        if isinstance(joint, SourceJoint):
            continue
        with problems.collect(joint.query.place if isinstance(joint, SqlJoint) else joint.place):
            places, syntax = dict.fromkeys(joint.upstream, joint.where("upstream")), None
            if isinstance(joint, SqlJoint):
                syntax = Syntax(joint.query.sql)
                others = (name for name in pipeline.joints if name != joint.name)
                places |= {name: joint.query.place.down(line) for name, line in table_names(syntax, others).items()}
            for name, place in places.items():
                if fold(name) not in known and fold(name) not in broken:
                    hint = suggest(name, (other for other in pipeline.names if other != joint.name))
                    problems.error(Code.UNKNOWN_NAME, f"There is no joint '{name}'.", hint, place)
            upstream[joint.name] = tuple(dict.fromkeys(known[fold(name)] for name in places if fold(name) in known))
            if syntax and all(fold(name) in known for name in places):
                parsed[joint.name] = syntax
    while True:
        try:
            order = list(TopologicalSorter(upstream).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"These joints read each other in a cycle: {' -> '.join(cycle)}."
            hint = "Remove one of the references. A joint cannot read itself."
            problems.error(Code.CYCLE, message, hint, pipeline.joints[cycle[0]].place)
            upstream[cycle[0]] = ()
            parsed.pop(cycle[0], None)
        else:
            return Graph({name: upstream[name] for name in order}, parsed, tuple(problems))
