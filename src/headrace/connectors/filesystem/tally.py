"""Counts every byte that a source reads, for its types too, and keeps small files so that each is read once."""

import io
from dataclasses import field
from threading import Lock

import pyarrow as pa

from headrace.classes import dataclass
from headrace.connectors.datafiles.contents import DataFile
from headrace.connectors.filesystem.formats import PARQUET, format_of

_MOST_KEPT_BYTES = 8 << 20
_FOOTER_BYTES = 1 << 16
"""Arrow reads this much of a Parquet file's end, and then the footer if that is longer."""


class Tally:
    """What has been read of a table's files. Any thread may add to it."""

    def __init__(self) -> None:
        self.bytes = 0
        self.opened: set[str] = set()
        self._kept: dict[DataFile, pa.Buffer] = {}
        self._room = _MOST_KEPT_BYTES
        self._lock = Lock()

    def watched(self, file: DataFile) -> DataFile:
        """Return the same file, with its reads counted."""
        return _TalliedFile(
            file.storage, file.path, file.label, file.size, file.modified_ns, folder_date=file.folder_date, tally=self
        )

    def add(self, count: int) -> None:
        with self._lock:
            self.bytes += count

    def is_told(self, file: DataFile) -> bool:
        """Whether a file's reader must tell what it reads. Arrow's threads fetch Parquet, not through Python."""
        return format_of(file.path) is PARQUET and file not in self._kept

    def add_footer(self, file: DataFile, length: int) -> None:
        """Count the footer of a Parquet file that `is_told`."""
        self.add(min(file.size, _FOOTER_BYTES) + (length if length + 8 > _FOOTER_BYTES else 0))

    def release(self) -> None:
        """Forget the files that were kept."""
        self._kept, self._room = {}, _MOST_KEPT_BYTES

    def stream(self, file: DataFile) -> pa.NativeFile:
        if file not in self._kept:
            stream = file.storage.open_input_file(file.path)
            with self._lock:
                self.opened.add(file.path)
                fits = file.size <= self._room
                self._room -= file.size if fits else 0
            if not fits:
                return stream if self.is_told(file) else pa.PythonFile(_CountedStream(stream, self), "r")
            with stream:
                self._kept[file] = stream.read_buffer(file.size)
            self.add(self._kept[file].size)
        return pa.BufferReader(self._kept[file])


@dataclass(frozen=True)
class _TalliedFile(DataFile):
    tally: Tally = field(default_factory=Tally, compare=False)

    def __hash__(self) -> int:
        return hash(self.path)

    def stream(self) -> pa.NativeFile:
        return self.tally.stream(self)


class _CountedStream(io.RawIOBase):
    def __init__(self, stream: pa.NativeFile, tally: Tally) -> None:
        self._stream, self._tally = stream, tally

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data: bytes = self._stream.read(None if size < 0 else size)
        self._tally.add(len(data))
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._stream.seek(offset, whence))

    def close(self) -> None:
        self._stream.close()
        super().close()
