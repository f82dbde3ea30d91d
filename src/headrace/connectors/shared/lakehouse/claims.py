"""Keeps track of data files that no commit names yet, so that they can be removed without listing the table.

Before a load writes a file, it claims it: `_headrace/claims/LOAD.FILE` holds the file's path. A claim is given up just
before the commit, so a claimed file is never part of the table. That is all that removing one relies on.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from pyarrow.fs import FileInfo

from headrace.connectors.shared.lakehouse.folder import Folder

ABANDONED_AFTER_SECONDS = 24 * 3600
"""An object store has no lock that would tell whether a run is alive, so age has to."""

_CLAIMS = "_headrace/claims"


@dataclass(frozen=True)
class Claims:
    folder: Folder
    load: str

    def claim(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.write(self._claim_of(name), name.encode())

    def give_up(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.remove(self._claim_of(name))

    def discard(self) -> None:
        """Remove the files that this load still claims."""
        _remove(self.folder, _by_load(self.folder).get(self.load, []))

    def _claim_of(self, name: str) -> str:
        return f"{_CLAIMS}/{self.load}.{_stem(name)}"


def discard_abandoned(folder: Folder) -> None:
    for claims in _by_load(folder).values():
        if all(map(is_abandoned, claims)):
            _remove(folder, claims)


def is_abandoned(file: FileInfo) -> bool:
    return file.mtime_ns is not None and file.mtime_ns / 1e9 < time.time() - ABANDONED_AFTER_SECONDS


def _by_load(folder: Folder) -> dict[str, list[FileInfo]]:
    loads: dict[str, list[FileInfo]] = {}
    for claim in folder.entries(_CLAIMS):
        loads.setdefault(claim.base_name.partition(".")[0], []).append(claim)
    return loads


def _remove(folder: Folder, claims: Iterable[FileInfo]) -> None:
    for claim in claims:
        own = f"{_CLAIMS}/{claim.base_name}"
        try:
            name = folder.read(own).decode(errors="replace")
        except FileNotFoundError:
            continue  # Another run is cleaning up too.
        # A claim that was cut short has no file yet.
        if name.endswith(".parquet") and _stem(name) == claim.extension and ".." not in name.split("/"):
            folder.remove(name)
        folder.remove(own)


def _stem(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".parquet")
