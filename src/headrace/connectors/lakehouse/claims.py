"""Keeps track of data files that no commit names yet, so that they can be removed without listing the table.

Before a load writes a file, it claims it: a file in `claims/`, named after the load and the file, holds its path.
A claim is given up just before the commit, so a claimed file is never part of the table.
That is all that removing one relies on. The files of expired snapshots are claimed too, to be removed a day later.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from pyarrow.fs import FileInfo

from headrace.connectors.lakehouse.bookkeeping import BookkeepingNames
from headrace.connectors.lakehouse.folder import Folder

ABANDONED_AFTER_SECONDS = 24 * 3600
"""An object store has no lock that would tell whether a run is alive, so age has to."""


@dataclass(frozen=True)
class Claims:
    """The data files that one load has written and not yet committed."""

    folder: Folder
    names: BookkeepingNames
    load: str

    def claim(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.write(self._claim_of(name), name.encode())

    def give_up(self, names: Iterable[str]) -> None:
        for name in names:
            self.folder.remove(self._claim_of(name))

    def discard(self) -> None:
        """Remove the files that this load still claims."""
        self._remove(self._by_load().get(self.load, []))

    def discard_abandoned(self) -> None:
        """Remove the files of any load that has not claimed one for a long time."""
        for claims in self._by_load().values():
            if all(map(is_abandoned, claims)):
                self._remove(claims)

    def _claim_of(self, name: str) -> str:
        return f"{self.names.claims}/{self.load}{self.names.separator}{_stem(name)}"

    def _by_load(self) -> dict[str, list[FileInfo]]:
        loads: dict[str, list[FileInfo]] = {}
        for claim in self.folder.entries(self.names.claims):
            loads.setdefault(claim.base_name.partition(self.names.separator)[0], []).append(claim)
        return loads

    def _remove(self, claims: Iterable[FileInfo]) -> None:
        for claim in claims:
            own, stem = f"{self.names.claims}/{claim.base_name}", claim.base_name.partition(self.names.separator)[2]
            try:
                name = self.folder.read(own).decode(errors="replace")
            except FileNotFoundError:
                continue  # Another run is cleaning up too.
            # A claim that was cut short has no file yet.
            if name.endswith(".parquet") and _stem(name) == stem and ".." not in name.split("/"):
                self.folder.remove(name)
            self.folder.remove(own)


def is_abandoned(file: FileInfo) -> bool:
    return file.mtime_ns is not None and file.mtime_ns / 1e9 < time.time() - ABANDONED_AFTER_SECONDS


def _stem(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".parquet")
