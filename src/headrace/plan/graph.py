"""Which joint reads which, going by the table names in its SQL, whether or not the planner can follow the rest."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from headrace.classes import dataclass
from headrace.errors import Code, Diagnostic, Diagnostics, suggest
from headrace.plan.dotted_names import with_dotted_names_quoted
from headrace.spec.model import Pipeline, SourceJoint, SqlJoint
from headrace.sql.nodes import Node, call_name, literal, walk
from headrace.sql.quoting import fold
from headrace.sql.syntax import Syntax, Token, Unparsable
from headrace.sql.table_refs import with_ctes_in_sight
from headrace.sql.vocabulary import TABLE_READERS

_BEFORE_TABLES = ("from", "join", "table", "pivot", "pivot_wider", "unpivot", "pivot_longer")
_AFTER_TABLES = ("select", "where", "group", "having", "qualify", "order", "limit", "window")


@dataclass(frozen=True)
class Graph:
    """The joints in topological order with their inputs, and the SQL of those whose names all resolve."""

    upstream: Mapping[str, tuple[str, ...]]
    syntax: Mapping[str, Syntax]
    diagnostics: tuple[Diagnostic, ...]
    missing: Mapping[str, list[str]]
    """By joint, the names that it reads and that are no joints."""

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
    replications = {fold(replication.name) for replication in pipeline.replications if replication.name}
    missing: dict[str, list[str]] = {}
    upstream: dict[str, tuple[str, ...]] = dict.fromkeys(pipeline.joints, ())
    parsed: dict[str, Syntax] = {}
    for joint in pipeline.joints.values():
        if isinstance(joint, SourceJoint):
            continue
        with problems.collect(joint.query.place if isinstance(joint, SqlJoint) else joint.place):
            places, syntax = dict.fromkeys(joint.upstream, joint.where("upstream")), None
            if isinstance(joint, SqlJoint):
                syntax = with_dotted_names_quoted(Syntax(joint.query.sql), replications)
                others = (name for name in pipeline.joints if name != joint.name)
                places |= {name: joint.query.place.down(line) for name, line in _table_names(syntax, others).items()}
            missing[joint.name] = [name for name in places if fold(name) not in known]
            for name in missing[joint.name]:
                if not pipeline.is_broken(name):
                    hint = suggest(name, (other for other in pipeline.names if other != joint.name))
                    problems.error(Code.UNKNOWN_NAME, f"There is no joint '{name}'.", hint, places[name])
            upstream[joint.name] = tuple(dict.fromkeys(known[fold(name)] for name in places if fold(name) in known))
            if syntax and not missing[joint.name]:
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
            return Graph({name: upstream[name] for name in order}, parsed, tuple(problems), missing)


def _table_names(syntax: Syntax, known: Iterable[str]) -> dict[str, int]:
    """Return each name, with how many lines down it stands.

    Where the tree does not show the tables, those of `known` are taken that the text may mean. DuckDB gives no tree for
    a PIVOT without a list of values, and `query_table` and its kin take a table as an argument.
    """
    found: dict[str, int] = {}
    words: set[str] = set()
    try:
        for node, hidden in with_ctes_in_sight(syntax.tree):
            if node.get("type") == "BASE_TABLE":
                if fold(name := ".".join(node["qualified_name"]["path"])) not in hidden:
                    found.setdefault(name, syntax.lines_down(node))
            elif node.get("type") == "TABLE_FUNCTION" and call_name(node["function"]) in TABLE_READERS:
                words |= set(_words_of_arguments(node["function"])) - hidden
    except Unparsable:
        words = set(_words_in_place_of_tables(syntax.tokens))
    return ({name: 0 for name in known if fold(name) in words} if words else {}) | found


def _words_of_arguments(call: Node) -> Iterator[str]:
    """Yield the names and the words of the strings in the first argument."""
    for node in walk(call.get("arguments", [{}])[0]):
        for text in filter(None, [*node.get("column_names", ()), literal(node, "STRING")]):
            yield from map(fold, [text, *re.findall(r"\w+", text), *re.findall(r'"([^"]+)"', text)])


def _words_in_place_of_tables(tokens: list[Token]) -> Iterator[str]:
    """Yield each name that follows FROM, JOIN or PIVOT, or a comma in a list of tables."""
    in_from, expects_table = [False], False
    for token in tokens:
        keyword = token.word if token.kind == "word" else token.text
        if expects_table:
            yield fold(token.text[1:-1]) if token.kind == "string" else token.word
        if keyword in ("(", "[", "{"):
            in_from.append(expects_table)
        elif keyword in (")", "]", "}") and len(in_from) > 1:
            in_from.pop()
        elif keyword == "from" or keyword in _AFTER_TABLES or keyword.startswith("pivot"):
            in_from[-1] = keyword == "from"
        expects_table = keyword in _BEFORE_TABLES or (keyword in (",", "(") and in_from[-1])
