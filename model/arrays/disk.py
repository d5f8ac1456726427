"""Arrays that spill to anonymous temporary files once they pass a few megabytes."""

import mmap
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from feat2vec.model.arrays.types import AnyArray

IN_MEMORY_BYTES = 4 << 20


class DiskArray:
    """An append-only array. `finish` returns it, memory-mapped if it spilled to disk."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115

    def __len__(self) -> int:
        return self._file.tell() // self._dtype.itemsize

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)

    def append(self, values: Any) -> None:
        self.write(np.ascontiguousarray(values, self._dtype).reshape(-1).view(np.uint8).data)

    def finish(self) -> AnyArray:
        with self._file as file:
            size = file.tell()
            file.seek(0)
            if size <= IN_MEMORY_BYTES:
                return np.frombuffer(bytearray(file.read()), self._dtype)
            return np.frombuffer(mmap.mmap(file.fileno(), size), self._dtype)


def disk_zeros(count: int, dtype: DTypeLike) -> AnyArray:
    """Writes the zeros out: with a sparse file, a full disk would later raise SIGBUS."""
    buffer = DiskArray(dtype)
    for part in slices(count):
        buffer.append(np.zeros(part.stop - part.start, dtype))
    return buffer.finish()


def slices(end: int, step: int = 1 << 20, start: int = 0) -> Iterator[slice]:
    return (slice(first, min(first + step, end)) for first in range(start, end, step))
