"""The folder of a table, on any storage, and the names of the files that Headrace keeps in it."""

import secrets
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileSystem

from headrace.connectors.datafiles.contents import DataFile

NO_STATE = ""


@dataclass(frozen=True)
class Folder:
    """A table's folder. Its methods take paths within it."""

    storage: FileSystem
    root: str
    location: str
    """The folder as the table's format and people write it."""

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def data_file(self, name: str, size: int) -> DataFile:
        return DataFile(self.storage, self.path(name), f"{self.location}/{name}", size)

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


class BookkeepingNames:
    """Names the checkpoint files in a folder that belongs to one table, and takes any file."""

    folder = "_headrace"
    claims = f"{folder}/claims"
    separator = "."
    """Stands between the two parts of a file's name."""

    def new_state(self, current: str) -> str:
        """The name of the checkpoint that follows `current`. Random, so that racing runs never write the same files."""
        return str(1 + secrets.randbits(62))

    def state_file(self, state: str, kind: str) -> str:
        return f"{self.folder}/{state}{self.separator}{kind}"

    def is_own(self, state: str, current: str) -> bool:
        """Whether the checkpoint `state` was written for the table whose checkpoint is `current`."""
        return state.isdecimal()
