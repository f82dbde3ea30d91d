"""`headrace.load()`: a project, and everything that the command line can do with it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, TypeVar

import pyarrow as pa

from headrace.errors import Code, ProjectError, RunError
from headrace.run import load as loading
from headrace.run import looking, marks, replay, verify
from headrace.run.control import Control, Progress
from headrace.run.incremental.cursor import Replay
from headrace.run.results import Compilation, Explanation, Preview, Result, RunReport, States, Verification
from headrace.run.session import Session
from headrace.run.sinks import Orders
from headrace.spec import load_pipeline
from headrace.spec.copying import Copy, copy_pipeline
from headrace.spec.joints.convert import convert
from headrace.spec.model import Pipeline, SourceJoint

T = TypeVar("T")
R = TypeVar("R", bound=Result)


class RunFailed(RunError):
    """A run in which something failed. `result` says what was read, and which sinks committed all the same."""

    result: Result


def load(path: str | os.PathLike[str] = ".", profile: str | None = None) -> Project:
    """Read a project's files. Mistakes in them are reported by the methods of the project, all at once."""
    return Project(load_pipeline(Path(path), profile))


def copy(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    table: str | None = None,
    columns: Sequence[str] = (),
    filter: str | None = None,
    limit: int | None = None,
    watermarks: Sequence[str] = (),
    to_table: str | None = None,
    mode: str | None = None,
    keys: Sequence[str] = (),
    root: str | os.PathLike[str] = ".",
) -> Project:
    """A project of one source and one sink, each a path or a URL. `run()` makes the copy."""
    wanted = Copy(os.fspath(source), os.fspath(target), table, columns, filter, limit, watermarks, to_table, mode, keys)
    return Project(copy_pipeline(wanted, Path(root).absolute()))


class Project:
    """`names` are joints, dataflows or stages; none means all.

    An invalid project raises ProjectError, before anything is written. Other failures raise RunError.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def compile(self) -> Compilation:
        """Returns the diagnostics instead of raising them: see `ok`."""
        return self._do(looking.compile_project)

    def explain(self, *names: str, pushdown: bool = True) -> Explanation:
        return self._do(lambda session: looking.explain(session, names, pushdown))

    def run(
        self,
        *names: str,
        engine: str | None = None,
        pushdown: bool = True,
        full_refresh: bool = False,
        allow_duplicates: bool = False,
        memory_limit: str | None = None,
        progress: Progress | None = None,
    ) -> RunReport:
        orders = Orders(pushdown, full_refresh, allow_duplicates)
        return _succeeded(self._do(lambda session: loading.run(session, names, orders), progress, engine, memory_limit))

    def replay(
        self,
        *names: str,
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
        """`start` and `end` are values of the first watermark column, or their text."""
        whole, orders = Replay(_text(start), _text(end), missing), Orders(pushdown, allow_duplicates=allow_duplicates)
        return _succeeded(
            self._do(
                lambda session: replay.replay(session, names, whole, _text(chunk), orders),
                progress,
                engine,
                memory_limit,
            )
        )

    def state(self, *names: str) -> States:
        return self._do(lambda session: marks.show(session, names))

    def set_state(self, name: str | None, watermark: object) -> States:
        """The next run goes on after `watermark`: one value, or a mapping of columns to values."""
        given = watermark if isinstance(watermark, Mapping) else {None: watermark}
        values = {column: str(value) for column, value in given.items()}
        return self._do(lambda session: marks.set_marks(session, [name] if name else [], values))

    def reset_state(self, *names: str) -> States:
        return self._do(lambda session: marks.reset(session, names))

    def verify(self, *names: str, progress: Progress | None = None) -> Verification:
        """A difference is returned, not raised: see `ok`."""
        return self._do(lambda session: verify.verify(session, names), progress)

    def preview(self, name: str, rows: int = 20, *, pushdown: bool = True) -> Preview:
        def first_rows(session: Session) -> Preview:
            with looking.reading(session, name, rows, pushdown) as reader:
                table = reader.read_all()
            return Preview(diagnostics=tuple(session.warnings()), table=table)

        return self._do(first_rows)

    def read(self, name: str, *, pushdown: bool = True) -> pa.RecordBatchReader:
        """The rows of a joint, as a stream. Its sources stay open until it is read to the end or dropped."""
        with ExitStack() as stack:
            session = stack.enter_context(Session(self.pipeline, Control()))
            reader = stack.enter_context(looking.reading(session, name, None, pushdown))
            held = stack.pop_all()

        def batches() -> Iterator[pa.RecordBatch]:
            with held:
                yield None
                yield from reader

        # Once it has started, dropping the generator leaves the block.
        next(started := batches())
        return pa.RecordBatchReader.from_batches(reader.schema, started)

    def convert(self, name: str, to: Literal["sql", "yaml"]) -> str:
        """A source joint, written in the form `to`."""
        with Session(self.pipeline, Control()) as session:
            joints = [self.pipeline.joints[found] for found in session.named([name])]
            if not joints:
                session.diagnostics.raise_errors()
        if len(joints) != 1 or not isinstance(joints[0], SourceJoint):
            raise ProjectError(Code.USAGE, f"'{name}' is not a source joint.", "Only sources have two forms.")
        return convert(joints[0], to)

    def page(self, result: Result) -> str:
        """One self-contained HTML page of the pipeline, with what an explanation or a run's report says of it."""
        from headrace.report.page import page

        return page(self.pipeline, result)

    def _do(
        self,
        command: Callable[[Session], T],
        progress: Progress | None = None,
        engine: str | None = None,
        memory_limit: str | None = None,
    ) -> T:
        control = Control(progress)

        def work() -> T:
            with Session(self.pipeline, control, engine, memory_limit) as session:
                return command(session)

        return control.run(work)


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _succeeded(result: R) -> R:
    if not result.ok:
        error = RunFailed.of(result.diagnostics)
        error.result = result
        raise error
    return result
