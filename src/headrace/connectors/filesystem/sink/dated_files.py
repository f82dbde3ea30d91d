"""Decides which files a load adds to a table of dated folders, and which it removes."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from headrace.connectors.filesystem.listing import FileTarget
from headrace.connectors.filesystem.options import ReaderOptions
from headrace.connectors.filesystem.sink.folder_files import Folder, FolderFiles, Load, StagedLoad
from headrace.connectors.filesystem.sink.style import FileStyle
from headrace.connectors.filesystem.sink.writing import Staging
from headrace.connectors.filesystem.table import FileTable
from headrace.contract import Mode, Write
from headrace.date_folders import DateFolders


class DatedFiles(FolderFiles):
    """Puts new files into the folder of the present time. `replace` empties only that one.

    To the other folders each load is an append, so that all files keep common columns. Only the rebuild of an
    incremental sink, which gets every row again, replaces them too.
    """

    def __init__(
        self, target: FileTarget, location: str, style: FileStyle, write: Write, staging: Staging, dated: DateFolders
    ) -> None:
        self._dated, self._today = dated, dated.folder_of(datetime.now(UTC))
        self._replaces_today = write.mode is Mode.REPLACE and not (write.afresh and write.incremental)
        write = replace(write, mode=Mode.APPEND) if self._replaces_today else write
        super().__init__(target, location, style, write, staging)
        self._reading = ReaderOptions(hive_partitioning=False, date_folder_partitions=dated.pattern)

    def _layout(self, folder: Folder, incoming: pa.Schema) -> tuple[FileStyle, pa.Schema | None, pa.Schema]:
        return super()._layout(self._staying(folder), incoming)

    def arrange(self, folder: Folder, staged: Sequence[StagedLoad]) -> Load:
        staying = self._staying(folder)
        load = super().arrange(staying, staged)
        today = {name: file for name, file in folder.files.items() if name not in staying.files}
        remove = [*load.remove, *self._replaced(Folder(today, None))]
        outcome = replace(load.outcome, deleted=None) if today else load.outcome
        add = [(path, inner or self._today) for path, inner in load.add]
        return replace(load, add=add, remove=remove, outcome=outcome)

    def _staying(self, folder: Folder) -> Folder:
        """Return the table that the rows are added to."""
        if not self._replaces_today:
            return folder
        others = {name: file for name, file in folder.files.items() if not name.startswith(self._today)}
        return Folder(others, folder.state if others else None)

    def _rewritten(self, table: FileTable, style: FileStyle, schema: pa.Schema) -> list[tuple[str, str]]:
        """Keep the rows of an old file in its folder. A staged one has none yet."""
        folder, slash, _ = table.listing.files[0].label.rpartition("/") if table.listing.files else ("", "", "")
        return [(path, folder + slash) for path, _ in super()._rewritten(table, style, schema)]

    def _laid_out(self, name: str) -> tuple[str, ...]:
        return super()._laid_out(name.split("/", self._dated.depth)[-1])

    def _is_foreign(self, inner: Path) -> bool:
        is_dated = len(inner.parts) <= self._dated.depth and self._dated.may_hold(str(inner), None)
        return self._is_another_table(inner) if is_dated else super()._is_foreign(inner)
