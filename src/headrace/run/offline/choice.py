"""Chooses the tests that a command names."""

import os
from collections.abc import Sequence
from pathlib import Path

from headrace.classes import dataclass
from headrace.errors import Code, ProjectError, suggest
from headrace.spec.offline.model import OfflineTest
from headrace.sql.quoting import fold


@dataclass(frozen=True)
class Choice:
    """Which tests run: those that one of `names` means, that have one of `targets`, and that have the `tags`."""

    names: Sequence[str] = ()
    targets: Sequence[str] = ()
    tags: Sequence[str] = ()
    tag_all: bool = False

    def among(self, tests: Sequence[OfflineTest], root: Path) -> list[OfflineTest]:
        """Return the chosen tests. Raises for a name, a target or a tag that no test has."""
        for name in self.names:
            if not any(_is_named(test, name, root) for test in tests):
                known = [*(test.name for test in tests), *(name for test in tests for name in _targets(test))]
                message = f"There is no test, file of tests or tested joint '{name}'."
                raise ProjectError(Code.UNKNOWN_NAME, message, suggest(name, known))
        for what, wanted, of in (("target", self.targets, _targets), ("tag", self.tags, lambda test: test.tags)):
            known = [word for test in tests for word in of(test)]
            for word in wanted:
                if fold(word) not in map(fold, known):
                    raise ProjectError(Code.UNKNOWN_NAME, f"No test has the {what} '{word}'.", suggest(word, known))
        chosen = [test for test in tests if self._takes(test, root)]
        if tests and not chosen:
            message = "No test has all that the names, the targets and the tags ask for."
            raise ProjectError(Code.UNKNOWN_NAME, message, "Leave one of them out.")
        return chosen

    def _takes(self, test: OfflineTest, root: Path) -> bool:
        has_tags = (all if self.tag_all else any)(fold(tag) in map(fold, test.tags) for tag in self.tags)
        return (
            (not self.names or any(_is_named(test, name, root) for name in self.names))
            and (not self.targets or any(fold(name) in map(fold, _targets(test)) for name in self.targets))
            and (not self.tags or has_tags)
        )


def _targets(test: OfflineTest) -> list[str]:
    return [target.name for target in test.targets]


def _is_named(test: OfflineTest, name: str, root: Path) -> bool:
    """Whether `name` is that of the test, of a target or of its file; or a path to it, from here or the project."""
    if fold(name) in map(fold, [test.name, *_targets(test), test.path.name, test.path.name.split(".")[0]]):
        return True
    return bool(name) and any(test.path.is_relative_to(os.path.realpath(path)) for path in (name, root / name))
