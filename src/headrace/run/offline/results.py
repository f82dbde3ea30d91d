"""What `test` returns. The fields are those of its JSON."""

from headrace.classes import dataclass
from headrace.errors import Diagnostic
from headrace.run.results import Result

Sample = tuple[dict[str, str | None], ...]


@dataclass(frozen=True, kw_only=True)
class TargetOutcome:
    """How the rows of one joint differ from the expected ones. The figures count rows."""

    target: str
    rows: int
    problem: str | None = None
    """The difference in a sentence; None if there is none."""
    missing: int = 0
    extra: int = 0
    only_expected: Sample = ()
    only_actual: Sample = ()
    ordered: bool = False
    """Whether the order of the rows was compared."""
    snapshot: str | None = None
    """The file of expected rows, if it has just been written."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One test that ran."""

    name: str
    passed: bool
    file: str | None
    description: str | None
    seconds: float
    targets: tuple[TargetOutcome, ...]
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True, kw_only=True)
class Outcomes(Result):
    """The result of `test`."""

    tests: tuple[Outcome, ...] = ()
    not_run: int = 0
    """How many tests `fail_fast` left out."""
