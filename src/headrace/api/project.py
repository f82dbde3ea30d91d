"""A project, and everything that the command line can do with it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from functools import partial
from types import NoneType
from typing import Any, Literal, TypeVar

import pyarrow as pa

from headrace.api.following import rounds
from headrace.arguments import public, several
from headrace.errors import Code, ProjectError, RunError, diagnosed
from headrace.host import command_settings
from headrace.report.history import read_runs, recorded
from headrace.report.withholding import Withholding, withheld
from headrace.run import commands
from headrace.run.control import Control, Progress
from headrace.run.missing import without_refused
from headrace.run.offline.results import Outcomes
from headrace.run.options import ReplayRange, RunOptions
from headrace.run.replications import with_tables
from headrace.run.results import (
    Compilation,
    Differences,
    Discovery,
    Explanation,
    Preview,
    Result,
    Round,
    RunReport,
    Runs,
    States,
    Verification,
)
from headrace.run.rounds import Schedule, seconds_in
from headrace.run.session import Session
from headrace.run.targets import with_tags
from headrace.spec.model import Pipeline, SourceJoint

R = TypeVar("R", bound=Result)

_NO_MARK = (NoneType, bool, bytes, list, tuple, set, dict)
_MOST_ROWS = 2**60


class RunFailed(RunError):
    """A run in which something failed. `result` says what was read, and which sinks committed all the same."""

    result: RunReport


class Project:
    """A loaded project. The `names` of its methods are joints, replications, dataflows or stages; none means all.
    `tags` adds the joints that have any of them, or with `tag_all` all of them.

    An invalid project raises ProjectError, before anything is written. Other failures raise RunError.
    """

    @public
    def __init__(self, pipeline: Pipeline) -> None:
        self._declared = pipeline
        self.pipeline = pipeline
        """After a command, it has the joints that the replications then stood for."""

    @public
    def compile(
        self, *names: str, tags: str | Sequence[str] | None = (), tag_all: bool = False, strict: bool = False
    ) -> Compilation:
        """Returns the diagnostics instead of raising them: see `ok`. With `strict`, a warning makes that false."""
        names = with_tags(names, several(tags), tag_all)
        found = self._do(lambda session: commands.explain.compile_all(session, names), names or None)
        return commands.explain.strictly(found) if strict else found

    @public
    def test(
        self,
        *names: str,
        target: str | Sequence[str] | None = (),
        tags: str | Sequence[str] | None = (),
        tag_all: bool = False,
        update_snapshots: bool = False,
        fail_fast: bool = False,
    ) -> Outcomes:
        """Run the offline tests, with no storage. A test that fails is returned, not raised: see `ok`.

        Here `names` are tests, their files or their targets, and `tags` are those of tests.
        """
        from headrace.run.offline.choice import Choice
        from headrace.run.offline.runner import run_tests

        choice, control = Choice(names, several(target), several(tags), tag_all), Control()
        with command_settings():
            return control.run(lambda: run_tests(self._declared, control, choice, update_snapshots, fail_fast))

    @public
    def explain(self, *names: str, tags: str | Sequence[str] | None = (), pushdown: bool = True) -> Explanation:
        names = with_tags(names, several(tags))
        return self._do(lambda session: commands.explain.explain(session, names, pushdown), names)

    @public
    def run(
        self,
        *names: str,
        tags: str | Sequence[str] | None = (),
        tag_all: bool = False,
        engine: str | None = None,
        pushdown: bool = True,
        full_refresh: bool = False,
        allow_duplicates: bool = False,
        memory_limit: str | None = None,
        progress: Progress | None = None,
        jobs: int | None = None,
    ) -> RunReport:
        """Load the sinks, up to `jobs` at once. The default is the number of cores, up to 8."""
        names = with_tags(names, several(tags), tag_all)
        command = partial(commands.run.run, names=names, options=RunOptions(pushdown, full_refresh, allow_duplicates))
        return self._load("run", command, names, Control(progress), engine, memory_limit, jobs and int(jobs))

    @public
    def follow(
        self,
        *names: str,
        every: int | float | str | timedelta = 5,
        tags: str | Sequence[str] | None = (),
        tag_all: bool = False,
        engine: str | None = None,
        pushdown: bool = True,
        full_refresh: bool = False,
        allow_duplicates: bool = False,
        memory_limit: str | None = None,
        progress: Progress | None = None,
        jobs: int | None = None,
    ) -> Iterator[Round]:
        """Repeat `run`, `every` so many seconds, for as long as the rounds are asked for.

        A round that fails is returned, not raised: see `ok`. Only a mistake at the start is raised.
        """
        names = with_tags(names, several(tags), tag_all)

        def load(options: RunOptions, control: Control) -> RunReport:
            command = partial(commands.run.run, names=names, options=options)
            return self._load(None, command, names, control, engine, memory_limit, jobs and int(jobs))

        schedule = Schedule(seconds_in(every), RunOptions(pushdown, full_refresh, allow_duplicates))
        return rounds(load, schedule, self.pipeline.history, progress)

    @public
    def replay(
        self,
        *names: str,
        tags: str | Sequence[str] | None = (),
        start: object = None,
        end: object = None,
        chunk: str | int | None = None,
        missing: bool = False,
        engine: str | None = None,
        pushdown: bool = True,
        allow_duplicates: bool = False,
        memory_limit: str | None = None,
        progress: Progress | None = None,
    ) -> RunReport:
        """Load a range again. `start` and `end` are values of the first watermark column, or their text."""
        names = with_tags(names, several(tags))
        whole = ReplayRange(_text(start), _text(end), missing)
        options = RunOptions(pushdown, allow_duplicates=allow_duplicates)
        command = partial(commands.replay.replay, names=names, whole=whole, chunk=_text(chunk), options=options)
        return self._load("replay", command, names, Control(progress), engine, memory_limit)

    @public
    def runs(self, run_id: str | None = None) -> Runs:
        """The reports of the last runs, newest first; or that of the run whose id starts with `run_id`."""
        return read_runs(self.pipeline.history, run_id)

    @public
    def state(self, *names: str, tags: str | Sequence[str] | None = ()) -> States:
        names = with_tags(names, several(tags))
        return self._do(lambda session: commands.state.show(session, names), names)

    @public
    def set_state(self, name: str | None, watermark: object, *, tags: str | Sequence[str] | None = ()) -> States:
        """The next run goes on after `watermark`: one value, or a mapping of columns to values."""
        given = watermark if isinstance(watermark, Mapping) else {None: watermark}
        if any(not isinstance(column, str | None) or isinstance(value, _NO_MARK) for column, value in given.items()):
            hint = "Give a number, a date, a time or text; or a mapping of column names to such values."
            raise ProjectError(Code.USAGE, "'watermark' is not a value of a watermark column.", hint)
        values = {column: str(value) for column, value in given.items()}
        names = with_tags([name] if name else [], several(tags))
        return self._do(lambda session: commands.state.set_marks(session, names, values), names)

    @public
    def reset_state(self, *names: str, tags: str | Sequence[str] | None = (), drop_slot: bool = False) -> States:
        """Forget the marks, and keep the rows. `drop_slot` also removes what `changes: log` made on the server."""
        names = with_tags(names, several(tags))
        return self._do(lambda session: commands.state.reset(session, names, drop_slot), names)

    @public
    def verify(
        self, *names: str, tags: str | Sequence[str] | None = (), progress: Progress | None = None
    ) -> Verification:
        """A difference is returned, not raised: see `ok`."""
        names = with_tags(names, several(tags))
        return self._do(lambda session: commands.verify.verify(session, names), names, Control(progress))

    @public
    def diff(
        self,
        *names: str,
        tags: str | Sequence[str] | None = (),
        repair: bool = False,
        memory_limit: str | None = None,
        progress: Progress | None = None,
    ) -> Differences:
        """Compare each sink with what its pipeline gives now. A difference or a failed sink is returned: see `ok`."""
        names = with_tags(names, several(tags))
        return self._do(
            lambda session: commands.diff.diff(session, names, repair), names, Control(progress), None, memory_limit
        )

    @public
    def preview(self, name: str, rows: int = 20, *, pushdown: bool = True) -> Preview:
        if not 0 <= rows <= _MOST_ROWS:
            raise ProjectError(Code.USAGE, f"'rows' must be from 0 to {_MOST_ROWS}.", "Give a number such as 20.")
        return self._do(
            lambda session: commands.preview.preview(session, name, int(rows), pushdown), [name], only_reads=True
        )

    @public
    def read(self, name: str, *, pushdown: bool = True) -> pa.RecordBatchReader:
        """The rows of a joint, as a stream. Its sources stay open until it is read to the end or dropped."""
        with ExitStack() as stack:
            stack.enter_context(command_settings())
            expanded = without_refused(with_tables(self._declared, [name]), [name], only_reads=True)
            session = stack.enter_context(Session(expanded.pipeline, Control()))
            stack.enter_context(Withholding(session).in_errors())
            reader = stack.enter_context(commands.preview.reading(session, name, None, pushdown, []))
            held = stack.pop_all()

        def batches() -> Iterator[pa.RecordBatch]:
            with diagnosed(), held:
                yield None
                yield from reader

        # Once it has started, dropping the generator leaves the block.
        next(started := batches())
        return pa.RecordBatchReader.from_batches(reader.schema, started)

    @public
    def discover(self, source: str | os.PathLike[str], pattern: str | None = None, *, write: bool = False) -> Discovery:
        """Describe the tables of a catalog, a path or a URL. One that cannot be described is returned: see `ok`.

        `write` adds a source joint for each. Load the project again to use them.
        """
        control = Control(None)
        with command_settings():
            return control.run(
                partial(commands.discover.discover, self._declared, control, os.fspath(source), pattern, write)
            )

    @public
    def convert(self, name: str, to: Literal["sql", "yaml"]) -> str:
        """A source joint, written in the form `to`."""
        from headrace.spec.joints.convert import convert

        with (
            command_settings(),
            Session(declared := with_tables(self._declared, [name]).pipeline, Control()) as session,
        ):
            names = [name] if name in declared.names else session.targets.named([name])
            if not (joints := [declared.joints[found] for found in names]):
                session.diagnostics.raise_errors()
        if len(joints) != 1 or not isinstance(joints[0], SourceJoint):
            raise ProjectError(Code.USAGE, f"'{name}' is not a source joint.", "Only sources have two forms.")
        return convert(joints[0], to, self.pipeline.variables)

    @public
    def page(self, result: Result) -> str:
        """One self-contained HTML page of the pipeline, with what an explanation or a run's report says of it."""
        from headrace.report.page import page

        return page(self.pipeline, result)

    def _load(
        self,
        title: str | None,
        command: Callable[[Session], RunReport],
        names: Sequence[str],
        control: Control,
        *settings: Any,
    ) -> RunReport:
        """Do a command that loads sinks, and raise if anything failed. With a `title`, the history keeps it."""
        history = self.pipeline.history if title else None
        report = recorded(history, title or "", control, partial(self._do, command, names, control, *settings))
        if not report.ok:
            error = RunFailed.of(report.diagnostics)
            error.result = report
            raise error
        return report

    def _do(
        self,
        command: Callable[[Session], R],
        names: Sequence[str] | None,
        control: Control | None = None,
        *settings: Any,
        only_reads: bool = False,
    ) -> R:
        """Run a command in a session of its own. `settings` are the engine, the memory limit and the jobs.

        `names` are as the command's, and None if it only checks the project.
        """
        control = control or Control()

        def work() -> R:
            with command_settings():
                expanded = without_refused(with_tables(self._declared, names), names, only_reads=only_reads)
                self.pipeline = expanded.pipeline
                control.failed[-1] += expanded.failed
                with Session(expanded.pipeline, control, *settings) as session:
                    result = withheld(session, command)
            return replace(result, diagnostics=(*result.diagnostics, *expanded.failures))

        return control.run(work)


def _text(value: object) -> str | None:
    return None if value is None else str(value)
