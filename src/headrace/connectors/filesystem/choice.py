"""Chooses, before any is opened, the files of a table that a command reads."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import compress
from pathlib import PurePosixPath

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.filesystem.formats import FORMATS, format_of
from headrace.connectors.filesystem.listing import FileTarget, Listing, list_table
from headrace.contract.folders import FILE_NAME, FILE_PATH, FILE_TIME, FileFilter, FileNeed


@dataclass(frozen=True)
class FileChoice:
    """The source's own filters on its files, and what its readers need."""

    filters: tuple[FileFilter, ...] = ()
    needs: tuple[FileNeed, ...] = (FileNeed(),)
    settings: bytes = b""
    """Stands for the options that the files are read with. Under other options, no file is known."""

    def listing(self, target: FileTarget, preferred: str | None, *, is_settled: bool, has_columns: bool) -> Listing:
        """List the table. `is_settled` is as in `list_table`; `has_columns` says that those are known with no file."""
        target = replace(target, first_folder=self.first_folder if has_columns else None)
        by_name = [each for each in self.filters if FILE_TIME not in each.columns]
        listing = list_table(target, preferred, lambda files: _passing(by_name, files), is_settled=is_settled)
        if listing.is_empty and listing.excluded and not has_columns:
            model = list_table(target, preferred, partial(_newest, preferred), is_settled=is_settled)
            return replace(model, is_model=not model.is_empty)
        passing = _passing([each for each in self.filters if FILE_TIME in each.columns], listing.files)
        is_model = bool(listing.files) and not (passing or has_columns)
        if is_model:
            passing = [max(listing.files, key=modified)]
        read = self.needed(passing, self.needs) if has_columns else passing
        excluded, skipped = (*listing.excluded, *_without(listing.files, passing)), _without(passing, read)
        return replace(listing, files=tuple(read), excluded=excluded, skipped=skipped, is_model=is_model)

    @property
    def first_folder(self) -> datetime | None:
        """As `FileNeed.first_folder`, for all readers."""
        firsts = [need.first_folder for need in self.needs]
        return None if None in firsts else min(filter(None, firsts), default=None)

    def needed(self, files: Sequence[DataFile], needs: Sequence[FileNeed]) -> list[DataFile]:
        """Return the files that any of the readers needs."""
        if FileNeed() in needs:
            return list(files)
        ranges = [(need, [file for file in files if _is_within(file, need)]) for need in needs]
        paths = {file.path for need, within in ranges for file in within if self.id_of(file) not in need.known}
        # An old row of a key would replace a newer one that does not come with it.
        for need, within in sorted(ranges, key=lambda pair: -len(pair[1])):
            if need.keeps_latest and (read := [file for file in within if file.path in paths]):
                start = min(modified(file) + (self.id_of(file) not in need.known) for file in read)
                paths.update(file.path for file in within if modified(file) >= start)
        return [file for file in files if file.path in paths]

    def id_of(self, file: DataFile) -> str:
        """Return `ListedFile.id`."""
        described = f"\0{file.label}\0{file.size}\0{file.modified_ns}".encode()
        return hashlib.sha256(self.settings + described).hexdigest()[:16]


def modified(file: DataFile) -> int:
    """Return a file's time in microseconds since 1970."""
    return (file.modified_ns or 0) // 1000


def file_columns(files: Sequence[DataFile]) -> dict[str, pa.Array]:
    """Return the columns that tell of the files themselves, with a value for each file."""
    return {
        FILE_NAME: pa.array([PurePosixPath(file.path).name for file in files], pa.string()),
        FILE_PATH: pa.array([file.url for file in files], pa.string()),
        FILE_TIME: pa.array(map(modified, files), pa.timestamp("us", "UTC")),
    }


def _passing(filters: Sequence[FileFilter], files: Sequence[DataFile]) -> list[DataFile]:
    for each in filters:
        if files:
            files = list(compress(files, each.passes(pa.record_batch(file_columns(files)))))
    return list(files)


def _newest(preferred: str | None, files: Sequence[DataFile]) -> list[DataFile]:
    """Return the newest file in the preferred format, or else in any."""
    known = [file for file in files if format_of(file.path)]
    wanted = [file for file in known if format_of(file.path) is FORMATS.get(preferred or "")]
    return sorted(wanted or known, key=modified)[-1:]


def _without(files: Sequence[DataFile], others: Sequence[DataFile]) -> tuple[DataFile, ...]:
    paths = {file.path for file in others}
    return tuple(file for file in files if file.path not in paths)


def _is_within(file: DataFile, need: FileNeed) -> bool:
    return (need.start is None or need.start <= modified(file)) and (need.end is None or modified(file) < need.end)
