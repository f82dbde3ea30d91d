"""Finds the files that a table's name stands for."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePosixPath

from pyarrow.fs import FileInfo, FileSystem, FileType, LocalFileSystem

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.datafiles.s3 import SCHEME, S3Options, announced, failure_of
from headrace.connectors.filesystem.bookkeeping import FolderState, read_records
from headrace.connectors.filesystem.formats import CSV, FORMATS, MIXED, Format, format_of, stem_of
from headrace.connectors.filesystem.walking import entries_of, is_hidden, walk
from headrace.date_folders import DateFolders
from headrace.errors import Code, RunError, suggest

_WILDCARD = re.compile(r"[*?\[]")
_MOST_SHOWN = 10

_Passing = Callable[[list[DataFile]], list[DataFile]]
_Choose = Callable[[list[DataFile], FolderState | None, bool], "Listing | None"]


@dataclass(frozen=True)
class FileTarget:
    """A name within a catalog. It may turn out to be a file, a folder, a stem or, unless `literal`, a glob."""

    catalog: PurePosixPath
    name: str
    literal: bool
    s3: S3Options | None = None
    dated: DateFolders | None = None
    """Set for a source that is a folder, of which only the dated folders count."""
    first_folder: datetime | None = None
    """The dated folders that end before this are not listed."""

    @cached_property
    def storage(self) -> FileSystem:
        return self.s3.filesystem() if self.s3 else LocalFileSystem()

    @property
    def path(self) -> str:
        return os.path.normpath(self.catalog / self.name)

    @property
    def url(self) -> str:
        return SCHEME + self.path if self.s3 else self.path

    @property
    def location(self) -> str:
        return self.url if self.s3 else os.path.realpath(self.path)

    def resolved(self) -> "FileTarget":
        """The same place, by a path with no link in it."""
        path = PurePosixPath(self.location.removeprefix(SCHEME))
        return FileTarget(path.parent, path.name, literal=True, s3=self.s3)

    def file(self, found: FileInfo) -> DataFile:
        label = found.path.removeprefix(f"{self.catalog}/")
        date = self.dated.date_of(self._inner(found)) if self.dated else None
        return DataFile(self.storage, found.path, label, found.size, found.mtime_ns, folder_date=date)

    def is_in_dates(self, found: FileInfo) -> bool:
        """Whether a file is in a dated folder, or a folder is worth listing."""
        assert self.dated
        inner = self._inner(found)
        return bool(self.dated.date_of(inner)) if found.is_file else self.dated.may_hold(inner, self.first_folder)

    def _inner(self, found: FileInfo) -> str:
        return str(found.path).removeprefix(f"{self.path}/")


@dataclass(frozen=True)
class Listing:
    """The files of one table, in one format."""

    format: Format
    files: tuple[DataFile, ...]
    state: FolderState | None = None
    """Of the folder sink that the files belong to."""
    passed_over: tuple[str, ...] = ()
    """Files that are neither hidden nor in the table's format."""
    excluded: tuple[DataFile, ...] = ()
    """Files that the source's filter leaves out of the table."""
    skipped: tuple[DataFile, ...] = ()
    """Files of the table that no reader needs."""
    is_empty: bool = False
    """Whether the folder is there, and has no file of the table. `format` then means nothing."""
    is_model: bool = False
    """Whether the filter leaves out every file, and one is listed only for its columns."""

    @cached_property
    def all_files(self) -> tuple[DataFile, ...]:
        return (*self.files, *self.skipped, *self.excluded)


def list_table(target: FileTarget, preferred: str | None, passing: _Passing, *, is_settled: bool) -> Listing:
    """List a table's files: those that `passing` returns, in one format.

    `preferred` chooses among formats, and is that of files whose names do not tell. If it `is_settled`, as earlier runs
    have read files with its extension, no other file is taken for want of those.
    """
    excluded: list[DataFile] = []
    offered: list[str] = []

    def choose(files: list[DataFile], state: FolderState | None, named: bool) -> Listing | None:
        kept = passing(files)
        paths = {file.path for file in kept}
        excluded.extend(file for file in files if file.path not in paths)
        offered.extend(file.label for file in kept)
        return _in_one_format(kept, preferred, state, named=named, is_settled=is_settled and not state)

    with listing_errors(target), announced(target.s3, target.url):
        listing = _resolve(target, choose)
        if listing is None and not (excluded or _has_folder(target)):
            raise no_table(target, ())
    return replace(listing or Listing(CSV, (), passed_over=tuple(offered), is_empty=True), excluded=tuple(excluded))


def no_table(target: FileTarget, excluded: Sequence[DataFile]) -> RunError:
    """Return the error for a table with no file."""
    if excluded:
        message = f"The source's filter excludes every data file at {target.url}"
        hint = "Correct its condition on `__file_name` or `__file_path`, or add a file that passes."
        names = abbreviated(file.label for file in excluded)
        return RunError(Code.NO_TABLE, f"{message}: {names}.", hint).outlined(f"{message}.")
    if target.dated:
        message = f"There is no data file in a folder such as {target.url}/{target.dated.pattern}."
        return RunError(Code.NO_TABLE, message, "Check the path, the `table` and the pattern.").outlined()
    with listing_errors(target):
        return RunError(Code.NO_TABLE, f"There is no data file at {target.url}.", _hint(target)).outlined()


@contextmanager
def listing_errors(target: FileTarget) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        other = RunError(Code.READ_FAILED, f"{target.url} cannot be listed: {error}", "Check its permissions.")
        raise failure_of(error, target.url) or other from error
    except UnicodeError as error:
        raise RunError(Code.READ_FAILED, f"A file's name in {target.url} is not UTF-8.", "Rename it.") from error


def list_folder(target: FileTarget, *, lenient: bool = False) -> tuple[list[DataFile], FolderState | None]:
    """The visible files at any depth, without what a commit has half published, and the state that describes them."""
    found, records = walk(target.storage, target.path, target.is_in_dates if target.dated else None, lenient=lenient)
    files = [target.file(info) for info in found]
    state = records.state
    return files, state if state and state.describes([file.path for file in files if format_of(file.path)]) else None


def abbreviated(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_SHOWN:,} more" if len(listed) > _MOST_SHOWN else ""
    return ", ".join(listed[:_MOST_SHOWN]) + more


def _resolve(target: FileTarget, choose: _Choose) -> Listing | None:
    found = target.storage.get_file_info(target.path)
    if target.dated and found.type != FileType.Directory:
        return None
    if found.type == FileType.File:
        if not found.size:
            raise RunError(Code.BAD_FILE, f"{target.url} is empty.", "A file needs at least its column names.")
        return choose([target.file(found)], None, True)
    if found.type == FileType.Directory:
        files, state = list_folder(target)
        state = state or (None if files else read_records(target.storage, target.path).state)
        if listing := choose(files, state if state and state.columns else None, False):
            return listing
    elif _is_glob(target):
        return choose(_glob(target), None, True)
    path = PurePosixPath(target.path)
    namesakes = [info for info in entries_of(target.storage, str(path.parent)) if stem_of(info.base_name) == path.name]
    listing = choose([target.file(info) for info in namesakes if info.is_file], None, False)
    if listing and len(listing.files) > 1:
        message = f"'{target.name}' could be any of {abbreviated(file.label for file in listing.files)}."
        raise RunError(Code.AMBIGUOUS, message, "Name the file with its extension.")
    return listing and Listing(listing.format, listing.files)


def _has_folder(target: FileTarget) -> bool:
    """Whether a name with no file stands for an empty folder. S3 has none: there, any prefix in a bucket does."""
    is_glob = _is_glob(target)
    if not target.s3:
        return bool(
            target.storage.get_file_info(_split_glob(target)[0] if is_glob else target.path).type == FileType.Directory
        )
    if format_of(target.path) and not is_glob:
        return False
    try:
        return bool(target.storage.get_file_info(target.catalog.parts[0]).type == FileType.Directory)
    except OSError:
        # The prefix could be listed, so the bucket is there. A policy may still refuse a look at the bucket itself.
        return True


def _in_one_format(
    files: list[DataFile], preferred: str | None, state: FolderState | None, *, named: bool, is_settled: bool
) -> Listing | None:
    """Choose the files of one format. An unknown one is an error for files that were `named` or matched."""
    present = {known for file in files if (known := format_of(file.path))}
    wanted = FORMATS[state.format] if state else FORMATS.get(preferred or "")
    if wanted and (is_settled or wanted is MIXED):
        chosen = [file for file in files if format_of(file.path) in (present if wanted is MIXED else {wanted})]
        return _listing(wanted, chosen, files, None) if chosen else None
    if state is None and len(present) == 1:
        wanted = next(iter(present))
    elif named and wanted is None and files and all(file.path.lower().endswith(".txt") for file in files):
        wanted = FORMATS["csv"]
    if wanted is None and (present or (named and files)):
        names = abbreviated(file.label for file in files)
        problem = "are in several formats" if present else "has no extension that tells a known format"
        hint = f"Set `format` to one of {', '.join(name for name in FORMATS if name != MIXED.name)}"
        hint += "; or to mixed, which reads each file by its extension." if present else "."
        raise RunError(Code.AMBIGUOUS, f"{names} {problem}.", hint)
    chosen = [file for file in files if format_of(file.path) == (wanted if present or state else None)]
    if wanted is None or not (chosen or state):
        return None
    return _listing(wanted, chosen, files, state)


def _listing(wanted: Format, chosen: list[DataFile], files: list[DataFile], state: FolderState | None) -> Listing:
    paths = {file.path for file in chosen}
    return Listing(wanted, tuple(chosen), state, tuple(file.label for file in files if file.path not in paths))


def _is_glob(target: FileTarget) -> bool:
    return not target.literal and bool(_WILDCARD.search(target.name))


def _split_glob(target: FileTarget) -> tuple[str, tuple[str, ...]]:
    """Return the folder above the first wildcard, and the pattern below it."""
    parts = PurePosixPath(target.name).parts
    fixed = next(index for index, part in enumerate(parts) if _WILDCARD.search(part))
    return os.path.normpath(target.catalog.joinpath(*parts[:fixed])), parts[fixed:]


def _glob(target: FileTarget) -> list[DataFile]:
    start, pattern = _split_glob(target)

    def wanted(info: FileInfo) -> bool:
        return _matches(PurePosixPath(info.path).relative_to(start).parts, pattern, whole=info.is_file)

    return [target.file(info) for info in walk(target.storage, start, wanted)[0]]


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...], *, whole: bool) -> bool:
    """Whether a path matches; or, unless `whole`, whether something below it could."""
    if not parts or not pattern:
        return not parts and (not pattern if whole else bool(pattern))
    if pattern[0] == "**":
        return (
            len(pattern) == 1 or _matches(parts, pattern[1:], whole=whole) or _matches(parts[1:], pattern, whole=whole)
        )
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:], whole=whole)


def _hint(target: FileTarget) -> str:
    path = PurePosixPath(target.path)
    names = [info.base_name for info in entries_of(target.storage, str(path.parent)) if not is_hidden(info)]
    if path.name in names:
        return "Put data files in the folder. If their extensions do not tell their format, set `format`."
    return suggest(path.name, sorted(names)) if names else "Check the catalog's `path` and the `table`."
