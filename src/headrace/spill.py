"""The temporary file in which rows wait for a second look or for a commit."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Self

import pyarrow as pa

from headrace.errors import Code, RunError

_BYTES_IN_MEMORY = 65_536
"""Up to here no file is opened, as a job may hold rows of more sources than a process can have files."""


class SpillFile:
    """An append-only list of blocks on disk. The file has no name, so not even a killed run leaves it behind.

    A block is bytes or one record batch. Blocks can be read any number of times, from any thread.
    """

    def __init__(self, code: Code = Code.WRITE_FAILED, compression: str | None = None) -> None:
        """`code` is that of the error for a full disk. `compression` names an Arrow codec for batches."""
        self._code = code
        self._options = pa.ipc.IpcWriteOptions(compression=compression)
        self._offsets = [0]
        self._lock = threading.Lock()
        with self._disk_errors():
            self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self.close = weakref.finalize(self, _discard, self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, block: bytes | pa.Buffer) -> int:
        """Add a block, and return its number."""
        with self._lock, self._disk_errors():
            self._file.seek(self._offsets[-1])
            self._file.write(block)
            self._file.flush()
            self._offsets.append(self._file.tell())
            return len(self) - 1

    def read(self, number: int) -> pa.Buffer:
        block = pa.allocate_buffer(self._offsets[number + 1] - self._offsets[number])
        with self._lock, self._disk_errors():
            self._file.seek(self._offsets[number])
            self._file.readinto(memoryview(block))
        return block

    def append_batch(self, batch: pa.RecordBatch) -> int:
        return self.append(serialize(batch, self._options))

    def read_batch(self, number: int) -> pa.RecordBatch:
        return pa.ipc.open_stream(self.read(number)).read_next_batch()

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield every block as a batch."""
        return map(self.read_batch, range(len(self)))

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            hint = "Make room in the folder that TMPDIR names, or name another."
            raise RunError(self._code, f"Rows could not be kept in a temporary file: {error}", hint) from error


def serialize(batch: pa.RecordBatch, options: pa.ipc.IpcWriteOptions | None = None) -> pa.Buffer:
    """Return a batch as an Arrow stream, with its schema."""
    data = pa.BufferOutputStream()
    with pa.ipc.new_stream(data, batch.schema, options=options) as stream:
        stream.write_batch(batch)
    return data.getvalue()


def _discard(file: IO[bytes]) -> None:
    # Closing flushes, which fails again on a full disk.
    with suppress(OSError):
        file.close()
