"""The `test` command: compute each test's targets from its given rows, and compare them with the expected ones."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.records.functions import Function
from headrace.errors import Code, Diagnostic, Diagnostics, HeadraceError, ProjectError, has_errors, located, warning
from headrace.plan.requirements import ScanRequirements
from headrace.plan.row_order import ordering_columns
from headrace.run.checks import failure_of
from headrace.run.compiling import compile_to_read
from headrace.run.control import Control
from headrace.run.engines import LOCAL, choose_engine
from headrace.run.execution import Execution, execution_class
from headrace.run.offline.choice import Choice
from headrace.run.offline.comparison import compare_by, compare_rows, compare_schemas
from headrace.run.offline.fixtures import Fixtures, write_snapshot
from headrace.run.offline.results import Outcome, Outcomes, TargetOutcome
from headrace.run.offline.stand_ins import Isolated, StandIns
from headrace.run.planning import make_plan
from headrace.run.session import Session
from headrace.spec.joints.layout import place_of
from headrace.spec.model import Engine, Pipeline
from headrace.spec.offline.files import read_tests
from headrace.spec.offline.model import Fixture, OfflineTest, Target

_HINT = "Correct the joint, or the test."


def run_tests(
    pipeline: Pipeline, control: Control, choice: Choice, update_snapshots: bool, fail_fast: bool
) -> Outcomes:
    """Run the chosen tests. A mistake in the project's files or in a test is raised before any runs."""
    # A variable with no value stops only the tests that need a joint which uses it.
    found = [d.as_warning() if d.code == Code.MISSING_VARIABLE else d for d in pipeline.diagnostics]
    problems = Diagnostics(found)
    with problems.collect():
        declared = read_tests(pipeline)
    problems.raise_errors()
    if not (tests := choice.among(declared, pipeline.root)):
        hint = "Write one as tests/NAME.test.yaml, with 'target', 'inputs' and 'expected'."
        return Outcomes(diagnostics=(*found, warning(Code.NO_TESTS, "The project has no tests.", hint)))
    inputs = {_real(fixture.file) for each in declared for fixture in each.inputs.values() if fixture.file}
    runner = _Runner(pipeline, control, Fixtures(control), update_snapshots, inputs)
    prepared = []
    for each in tests:
        with problems.collect(each.place):
            prepared.append((each, runner.prepare(each)))
    Diagnostics(dict.fromkeys(problems)).raise_errors()
    outcomes = []
    for each, isolated in prepared:
        control.check()
        outcomes.append(runner.run(each, isolated))
        if fail_fast and not outcomes[-1].passed:
            break
    found += (*runner.fixtures.warnings, *(problem for outcome in outcomes for problem in outcome.diagnostics))
    return Outcomes(diagnostics=tuple(dict.fromkeys(found)), tests=tuple(outcomes), not_run=len(tests) - len(outcomes))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


@dataclass(frozen=True)
class _Runner:
    pipeline: Pipeline
    control: Control
    fixtures: Fixtures
    updates: bool
    kept: set[Path] = field(default_factory=set)
    """The files that no snapshot may replace: inputs, and those that an earlier test of this command expects."""

    def prepare(self, test: OfflineTest) -> Isolated:
        """Return the pipeline of a test, and check what can be checked without running it."""
        expected = [target.expected for target in test.targets if target.expected]
        for fixture in expected:
            if fixture.file is None:
                self.fixtures.table(fixture)
            elif not self.updates:
                self._check_exists(fixture, "Correct the path, or write the file with --update-snapshots.")
            if test.compare == "schema_only" and not (fixture.file or fixture.columns):
                raise ProjectError(Code.BAD_SETTING, "No column is expected.", "Add 'columns'.", fixture.place)
        if test.function:
            with located(test.settings.where("compare_function")):
                Function(test.function, self.pipeline.root)

        def read(fixture: Fixture, types: Mapping[str, str]) -> pa.Table:
            self._check_exists(fixture, "Give its path from the project's folder.")
            return self.fixtures.table(fixture, types)

        isolated = StandIns(self.pipeline, test).isolated(read)
        return replace(isolated, pipeline=replace(isolated.pipeline, engines=(self._engine(test),)))

    def _check_exists(self, fixture: Fixture, hint: str) -> None:
        if fixture.file and not os.path.isfile(fixture.file):  # noqa: PTH113
            message = f"There is no file {place_of(self.pipeline.root, fixture.file).file}."
            raise ProjectError(Code.NO_PROJECT, message, hint, fixture.place)

    def _engine(self, test: OfflineTest) -> Engine:
        """Return the engine that the test names. Without one it runs on DuckDB, whatever the profile's default is."""
        if test.engine is None:
            return Engine()
        with located(test.settings.where("engine")):
            engine = choose_engine(replace(self.pipeline, joints={}), test.engine, problems := Diagnostics())
            problems.raise_errors()
        return Engine() if engine.type == LOCAL else replace(engine, catalogs=None)

    def run(self, test: OfflineTest, isolated: Isolated) -> Outcome:
        started, targets, found = time.monotonic(), [], list[Diagnostic]()
        names = [*isolated.joints.values(), *(name for checks in isolated.checks.values() for name in checks)]
        try:
            with located(test.place), Session(isolated.pipeline, self.control) as session:
                project = compile_to_read(session, names)
                plan = make_plan(session, project, dict.fromkeys(names, ScanRequirements()), pushdown=False)
                with execution_class(session)(session, plan) as execution:
                    for target in test.targets:
                        targets.append(self._outcome(test, target, isolated.joints[target.name], execution))
                        found += _failures(test, target, targets[-1], isolated.checks.get(target.name, ()), execution)
        except HeadraceError as error:
            self.control.check()
            found += (replace(each, message=f"In the test '{test.name}': {each.message}") for each in error.diagnostics)
        return Outcome(
            name=test.name,
            passed=not has_errors(found),
            file=test.place.file,
            description=test.description,
            seconds=round(time.monotonic() - started, 3),
            targets=tuple(targets),
            diagnostics=tuple(found),
        )

    def _outcome(self, test: OfflineTest, target: Target, joint: str, execution: Execution) -> TargetOutcome:
        with located(execution.plan.compiled.joints[joint].joint.place):
            actual = execution.rows(joint).table()
        if (expected := target.expected) is None:
            return TargetOutcome(target=target.name, rows=len(actual))
        is_ordered = test.compare == "exact" and execution.session.is_local
        order = ordering_columns(execution.plan.compiled, joint) if is_ordered else ()

        def compared() -> TargetOutcome:
            if test.function:
                with located(test.settings.where("compare_function")):
                    function = Function(test.function, self.pipeline.root)
                    return compare_by(function, target.name, actual, self.fixtures.table(expected))
            if test.compare == "schema_only":
                return compare_schemas(target.name, actual, self.fixtures.table(expected), test.leeway)
            return compare_rows(
                target.name, actual, self.fixtures.expected(expected, actual.schema), test.leeway, order
            )

        if not (self.updates and expected.file) or _real(expected.file) in self.kept:
            return compared()
        self.kept.add(_real(expected.file))
        # A file that matches stays as it is. One that cannot be read is replaced.
        with Diagnostics().collect():
            if expected.file.is_file() and (outcome := compared()).problem is None:
                return outcome
        with located(expected.place):
            write_snapshot(actual, expected.file)
        return replace(compared(), snapshot=place_of(self.pipeline.root, expected.file).file)


def _failures(
    test: OfflineTest, target: Target, outcome: TargetOutcome, checks: Sequence[str], execution: Execution
) -> Iterator[Diagnostic]:
    if outcome.problem and target.expected:
        hint = "This format does not keep these values. Use Parquet." if outcome.snapshot else _HINT
        message = f"The test '{test.name}' fails on '{target.name}'. {outcome.problem}"
        yield Diagnostic(Code.TEST_FAILED, message, hint, target.expected.place)
    for name in checks:
        if failure := failure_of(execution, name):
            yield replace(failure, message=f"In the test '{test.name}': {failure.message}", hint=_HINT)
