"""Lists the tables of a folder: its data files and its subfolders."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path, PurePosixPath

from pyarrow.fs import FileInfo, FileType

from headrace.connectors.datafiles.s3 import announced
from headrace.connectors.filesystem.bookkeeping import BOOKKEEPING, STATE, read_records
from headrace.connectors.filesystem.formats import stem_of
from headrace.connectors.filesystem.listing import FileTarget, listing_errors
from headrace.connectors.filesystem.walking import all_entries, entries_of, is_hidden
from headrace.contract import ListedTable
from headrace.errors import Code, RunError


def list_tables(catalog: FileTarget, *, has_format: bool) -> list[ListedTable]:
    """List the tables at a catalog's path. A file, a sink's folder or a folder of partitions is itself the only one."""
    with listing_errors(catalog), announced(catalog.s3, catalog.url):
        found, name = catalog.storage.get_file_info(catalog.path), catalog.catalog.name
        if found.type == FileType.NotFound:
            hint = "Correct the path. A relative one starts at the project."
            raise RunError(Code.UNREACHABLE, f"There is no folder {catalog.url}.", hint)
        if found.is_file:
            return [ListedTable(stem_of(name) or name, name if stem_of(name) else ".")]
        tree = _Tree(catalog, has_format)
        if tree.is_one_table(catalog.path):
            return [ListedTable(name, ".")]
        return sorted(tree.tables(catalog.path), key=lambda table: table.table)


class _Tree:
    """The folders of a catalog, each listed once."""

    def __init__(self, catalog: FileTarget, has_format: bool) -> None:
        self._catalog = catalog
        self._has_format = has_format
        storage = catalog.storage
        self._entries = all_entries(storage, catalog.path) if catalog.s3 else cache(partial(entries_of, storage))

    def tables(self, folder: str) -> Iterator[ListedTable]:
        """Yield the tables in a folder. A subfolder with tables that were written as such is a schema."""
        for info in self._entries(folder):
            if info.is_file:
                if name := self._data_stem(info):
                    yield self._listed(info, name)
            elif self._is_of_sink(info.path):
                state = read_records(self._catalog.storage, info.path, lenient=True).state
                if self._has_data(info.path) or (state and state.columns):
                    yield self._listed(info, info.base_name)
            elif is_hidden(info) or self._is_delta(info.path):
                continue
            elif self._is_schema(info.path):
                yield from self.tables(info.path)
            elif self._has_data(info.path):
                yield self._listed(info, info.base_name)

    def is_one_table(self, folder: str) -> bool:
        shown = [info for info in self._entries(folder) if not is_hidden(info)]
        are_partitions = bool(shown) and all("=" in info.base_name and not info.is_file for info in shown)
        return are_partitions or any(info.base_name == STATE for info in self._entries(f"{folder}/{BOOKKEEPING}"))

    def _listed(self, info: FileInfo, name: str) -> ListedTable:
        path, own = PurePosixPath(info.path).relative_to(self._catalog.path), self._catalog.catalog.name
        # In the folder `a.csv`, the tables `a` and `a.csv` would mean the whole folder.
        table = f"./{path}" if stem_of(own) and str(path) in (own, stem_of(own)) else str(path)
        return ListedTable(name, table, "/".join(path.parts[:-1]) or None)

    def _data_stem(self, file: FileInfo) -> str | None:
        if is_hidden(file):
            return None
        if self._has_format and file.base_name.lower().endswith(".txt"):
            return str(file.base_name[:-4])
        return stem_of(file.base_name)

    def _has_data(self, folder: str) -> bool:
        files = (info for info in self._entries(folder) if info.is_file)
        return any(map(self._data_stem, files)) or any(map(self._has_data, self._subfolders(folder)))

    def _is_schema(self, folder: str) -> bool:
        inside = (path for path in self._subfolders(folder) if "=" not in PurePosixPath(path).name)
        return any(self._is_of_sink(path) or self._is_delta(path) or self._is_schema(path) for path in inside)

    def _is_of_sink(self, folder: str) -> bool:
        return self._holds(folder, BOOKKEEPING) and not self._is_delta(folder)

    def _is_delta(self, folder: str) -> bool:
        """Whether it is a Delta table, whose files hold deleted rows too."""
        return self._holds(folder, "_delta_log")

    def _holds(self, folder: str, name: str) -> bool:
        return any(info.base_name == name for info in self._entries(folder))

    def _subfolders(self, folder: str) -> list[str]:
        found = [info.path for info in self._entries(folder) if info.type == FileType.Directory and not is_hidden(info)]
        if self._catalog.s3:
            return found
        # A link to a folder above would lead in a circle. Reading the table reports it.
        return [path for path in found if not Path(folder).resolve().is_relative_to(Path(path).resolve())]
