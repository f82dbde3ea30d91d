"""Commits on S3, which has no lock and no rename, but writes an object only if it is still the version that was read.

1. The state is swapped for the new one, which holds the intent and the state before. This is the commit.
2. The staged files are copied in. Readers still go by the state before, and leave them out.
3. The state is swapped for one that says so. Readers now go by it, and leave out the files to remove.
4. Those go, with the staged files and the old ledger, and the state is swapped for one with nothing pending.

Steps 2 to 4 may be done twice, so a run that finds them undone does them, without asking whether their owner lives.
"""

from collections.abc import Callable

from msgspec.structs import replace

from headrace.connectors.datafiles.s3 import SCHEME, S3Options, unknown_outcome
from headrace.connectors.datafiles.threads import map_ahead
from headrace.connectors.filesystem import bookkeeping
from headrace.connectors.filesystem.bookkeeping import FolderChange, FolderState, Pending, encode, ledger_name
from headrace.connectors.filesystem.sink.bucket import COPIES_AT_ONCE, Bucket, BucketStaging
from headrace.errors import Code, RunError


class BucketFile:
    """Commits a table that is one object on S3."""

    def __init__(self, options: S3Options, path: str, *, reads_old_file: bool) -> None:
        self._bucket, self._path, self._reads_old_file = Bucket(options, path), path, reads_old_file
        self.staging = BucketStaging(self._bucket, f"{path.rpartition('/')[0]}/{bookkeeping.FILE_STAGING}")

    def replace(self, prepare: Callable[[], str | None]) -> None:
        """Put a staged file in the place of the one that `prepare` saw."""
        version = self._bucket.version(self._path)
        if (result := prepare()) is None:
            return
        if not self._reads_old_file:
            if not self._bucket.copy(result, self._path):
                raise OSError(f"the staged file {result} is gone")
            return
        self.staging.check([result])
        if not self._bucket.swap_with(self._path, result, version):
            raise RunError(Code.CONFLICT, f"Another run changed {SCHEME}{self._path} meanwhile.", "Run again.")


class BucketFolder:
    """Commits a table that is a folder on S3."""

    def __init__(self, options: S3Options, table: str, *, afresh: bool) -> None:
        self._bucket, self._table, self._afresh = Bucket(options, table), table, afresh
        self._state = f"{table}/{bookkeeping.BOOKKEEPING}/{bookkeeping.STATE}"
        self.staging = BucketStaging(self._bucket, f"{table}/{bookkeeping.BOOKKEEPING}/{bookkeeping.STAGING}")

    def recover(self) -> None:
        self._settled()
        self.staging.sweep()

    def commit(self, prepare: Callable[[], FolderChange | None]) -> None:
        """Apply a change to the table just as `prepare` saw it, which is called again if another run came first."""
        before, version = self._settled()
        while change := prepare():
            staged = [*change.staged, *filter(None, [change.ledger])]
            self.staging.check(staged)
            sources = tuple(path.removeprefix(f"{self._table}/") for path in staged)
            state = replace(change.state, pending=Pending(intent=change.intent, staged=sources, before=before))
            self.staging.is_owned = False
            try:
                is_swapped = self._bucket.swap(self._state, encode(state), version)
                before, version = self._settled()
            except OSError as error:
                raise unknown_outcome(SCHEME + self._table, str(error)) from error
            self.staging.is_owned = True
            # A request that was repeated is refused because of its own success.
            if is_swapped or (before and before.commit == state.commit):
                return

    def _settled(self) -> tuple[FolderState | None, str | None]:
        """The state and its version, once nothing of it is pending."""
        while found := self._bucket.get(self._state):
            content, version = found
            try:
                state = bookkeeping.decode(content, SCHEME + self._state, FolderState)
            except RunError:
                if not self._afresh:
                    raise
                return None, version
            if state.pending is None:
                return state, version
            if state.pending.is_copied:
                self._clear(state, state.pending)
                self._bucket.swap(self._state, encode(replace(state, pending=None)), version)
            elif self._copy(state.pending):
                copied = replace(state, pending=replace(state.pending, is_copied=True))
                self._bucket.swap(self._state, encode(copied), version)
            elif self._bucket.version(self._state) == version:
                if not self._afresh:
                    raise bookkeeping.damaged(SCHEME + self._state, "a staged file of its commit is gone")
                self._undo(state.pending, version)
        return None, None

    def _copy(self, pending: Pending) -> bool:
        """Copy the staged files in. False if one is gone, as it is once another run has finished the commit."""

        def arrives(names: tuple[str, str]) -> bool:
            source, path = (f"{self._table}/{name}" for name in names)
            return self._bucket.version(path) is not None or self._bucket.copy(source, path)

        names = [*pending.intent.add, ledger_name(pending.intent.commit)]
        return all(list(map_ahead(arrives, zip(pending.staged, names, strict=False), COPIES_AT_ONCE)))

    def _undo(self, pending: Pending, version: str) -> None:
        """Go back to the state that readers still go by."""
        self._bucket.delete(f"{self._table}/{name}" for name in (*pending.intent.add, *pending.staged))
        if pending.before is None:
            self._bucket.delete([self._state])
        else:
            self._bucket.swap(self._state, encode(pending.before), version)

    def _clear(self, state: FolderState, pending: Pending) -> None:
        old = pending.before and pending.before.checkpoint
        ledgers = [ledger_name(old.ledger)] if old and old != state.checkpoint else []
        self._bucket.delete(f"{self._table}/{name}" for name in (*pending.staged, *pending.intent.remove, *ledgers))
