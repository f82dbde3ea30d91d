"""Groups the diagnostics that differ only in names and numbers, so that one cause is told once."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from headrace.classes import dataclass
from headrace.errors import Diagnostic
from headrace.run.results import Result, RunReport

MANY = 20
"""With more sinks or diagnostics than this, a result is large, and is summed up."""
_FEW = 3
"""So many that are alike are still told one by one."""
_NAMED = r"^(\S+): |'([^']*)'|\"([^\"]*)\""


@dataclass(frozen=True)
class Cause:
    """Diagnostics that are alike. The first stands for all."""

    diagnostics: tuple[Diagnostic, ...]
    sinks: tuple[str, ...] = ()
    """Those that they made fail."""

    @property
    def extent(self) -> str | None:
        """A line that says what else the cause concerns."""
        if self.sinks:
            return f"failed: {_listed(self.sinks)}"
        if len(self.diagnostics) == 1:
            return None
        return f"{len(self.diagnostics) - 1:,} more like it: {_listed(_differences(self.diagnostics)[1:])}"


def is_large(result: Result) -> bool:
    if not isinstance(result, RunReport):
        return False
    return len({sink.sink for sink in result.sinks} | {sink.sink for sink in result.failed_sinks}) > MANY


def causes(result: Result) -> list[Cause]:
    """Return the diagnostics in their order: one by one for a small result, and else grouped, with their sinks."""
    if len(result.diagnostics) <= MANY and not is_large(result):
        return [Cause((found,)) for found in result.diagnostics]
    return list(grouped(result))


def grouped(result: Result) -> Iterator[Cause]:
    """Yield the causes, each with the sinks that it made fail."""
    sinks: dict[Diagnostic, list[str]] = defaultdict(list)
    for sink in result.failed_sinks if isinstance(result, RunReport) else ():
        for found in sink.diagnostics:
            sinks[found].append(sink.sink)
    groups: dict[tuple[object, ...], list[Diagnostic]] = defaultdict(list)
    for found in result.diagnostics:
        groups[found.severity, found.code, bool(sinks[found]), _shape(found.message, sinks[found])].append(found)
    for group in groups.values():
        for alike in [group] if len(group) > _FEW else [[found] for found in group]:
            yield Cause(tuple(alike), tuple(dict.fromkeys(name for found in alike for name in sinks[found])))


def named_in(message: str) -> list[str]:
    """Return the texts that a message quotes, after the name that it starts with, as in `shop.orders: ...`."""
    return ["".join(groups) for groups in re.findall(_NAMED, message)]


def _shape(message: str, sinks: Sequence[str]) -> str:
    """Return a message without what it names, its numbers and the names of its sinks' tables."""
    tables = (re.escape(name) for sink in sinks for name in (sink, sink.rpartition(".")[2]))
    return re.sub("|".join([_NAMED, *(rf"(?<![^\W_]){table}(?![^\W_])" for table in tables), r"\d+"]), "", message)


def _differences(alike: Sequence[Diagnostic]) -> list[str]:
    """Return what tells each from the others: the first name that differs, or else its place."""
    for texts in zip(*(named_in(found.message) for found in alike), strict=False):
        if len(set(texts)) > len(alike) / 2:
            return list(texts)
    return [str(found.place) for found in alike]


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:MANY]) + (f" and {len(names) - MANY:,} more" if len(names) > MANY else "")
