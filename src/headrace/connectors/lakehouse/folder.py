"""The folder of a table, on any storage."""

from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileSystem


@dataclass(frozen=True)
class Folder:
    """A table's folder. Its methods take paths within it."""

    storage: FileSystem
    root: str
    location: str
    """The folder as the table's format and people write it."""

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def create(self, name: str) -> pa.NativeFile:
        if self.storage.type_name == "local":
            self.storage.create_dir(self.path(name).rpartition("/")[0])
        return self.storage.open_output_stream(self.path(name), compression=None)

    def write(self, name: str, content: bytes) -> None:
        with self.create(name) as stream:
            stream.write(content)

    def read(self, name: str) -> bytes:
        with self.storage.open_input_stream(self.path(name), compression=None) as stream:
            return bytes(stream.read())

    def entries(self, name: str) -> list[FileInfo]:
        return list(self.storage.get_file_info(FileSelector(self.path(name), allow_not_found=True)))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.storage.delete_file(self.path(name))
