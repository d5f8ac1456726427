"""When a source was exported, and which file of a glob each row came from."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from feat2vec.model.arrays.types import Ints, Mask


class File(NamedTuple):
    name: str
    """The path as the glob matched it."""
    exported: float


class Exported(NamedTuple):
    earliest: float = 0.0
    """As Unix time."""
    files: tuple[File, ...] = ()
    """Empty unless the source is a glob."""
    file_of_row: Ints | None = None
    """Positions in `files`."""
    sizes: Mapping[File, int] = {}
    """For a query on a glob that does not keep `_file`, the rows that it read from each file."""
    newest_file: float = 0.0

    @property
    def latest(self) -> float:
        """No row was exported after this."""
        return max(self.earliest, self.newest_file)

    @classmethod
    def from_glob(cls, ends: Mapping[File, int]) -> "Exported":
        """`ends` holds, in the order of reading, how many rows were read up to each file's end."""
        positions = np.repeat(np.arange(len(ends)), np.diff([0, *ends.values()]))
        return cls.of_files(ends)._replace(files=tuple(ends), file_of_row=positions)

    @classmethod
    def of_files(cls, files: Iterable[File]) -> "Exported":
        """As one export, whose rows cannot be traced to their files."""
        times = [file.exported for file in files]
        return cls(min(times), newest_file=max(times))

    def file(self, row: int) -> File | None:
        return None if self.file_of_row is None else self.files[self.file_of_row[row]]

    def of(self, row: int) -> float:
        return file.exported if (file := self.file(row)) else self.earliest

    def where(self, mask: Mask) -> "Exported":
        if self.file_of_row is None:
            return self
        return self._replace(file_of_row=self.file_of_row[mask])
