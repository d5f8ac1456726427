"""A segment: an immutable batch of searchable records, as flat arrays that can be memory-mapped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import orjson

from feat2vec.model.arrays.bags import offsets_of
from feat2vec.model.arrays.columns import fingerprint, hashes
from feat2vec.model.arrays.disk import DiskArray
from feat2vec.model.arrays.files import map_arrays
from feat2vec.model.arrays.types import AnyArray, Arrays, Floats, Ints, Mask
from feat2vec.model.fields import Field
from feat2vec.model.records import Record
from feat2vec.service.index.ann import Index, Selection

CACHED_BYTES = 64 << 20
NONE: Ints = np.zeros(0, np.int64)

Value = TypeVar("Value")


def cached_hashes(texts: Iterable[str]) -> Ints:
    """The 64-bit hashes that filters and links compare. Cached, as most values repeat."""
    return np.fromiter(map(lru_cache(1 << 20)(fingerprint), texts), np.int64)


def comparable(field: Field, keys: Sequence[Any]) -> AnyArray:
    """A field's filter keys as an array: numbers if it is ordered, otherwise hashes."""
    return _exact(*_rounded(keys)) if field.ordered else cached_hashes(keys)


def _rounded(numbers: Sequence[float]) -> tuple[AnyArray, AnyArray]:
    """The numbers as floats, and what that rounds off integers of over 53 bits."""
    values, remainders = np.array(numbers, np.float64), np.zeros(len(numbers), np.int32)
    for at in np.flatnonzero(np.abs(values) >= 2**53).tolist():
        remainders[at] = int(numbers[at]) - int(values[at])
    return values, remainders


def _exact(values: AnyArray, remainders: AnyArray) -> AnyArray:
    """NumPy orders complex numbers by their real part first, so these compare like the integers."""
    return values + 1j * remainders if remainders.any() else values


class Cache:
    """What requests derive from a segment's columns. It starts afresh when it is full."""

    def __init__(self, rows: int) -> None:
        self._values: dict[bytes, Any] = {}
        self._bytes, self._limit = 0, max(CACHED_BYTES, 64 * rows)

    def get(self, key: bytes, make: Callable[[], Value], size_of: Callable[[Value], int]) -> Value:
        value: Value | None = self._values.get(key)
        if value is None:
            value = make()
            size = 1000 + len(key) + size_of(value)
            if self._bytes + size > self._limit:
                self._values, self._bytes = {}, 0
            self._values[key] = value
            self._bytes += size
        return value

    def array(self, key: bytes, make: Callable[[], AnyArray]) -> AnyArray:
        return self.get(key, make, lambda array: array.nbytes)


class Segment:
    """Items have further vectors, by which they are recommended. Each such set is a space, and is
    searched through a segment that shares all else with the one of their likeness vectors."""

    def __init__(self, arrays: Arrays, path: Path | None = None, space: str | None = None) -> None:
        self.arrays, self.space, prefix = arrays, space, "" if space is None else f"{space}/"
        self.vectors: Floats = arrays[f"{prefix}vectors"]
        self.known: Mask = arrays[f"{prefix}known"]
        self.likeness: Floats = arrays["vectors"]
        self.hashes: Ints = arrays["hashes"]
        self.index = Index(self.vectors, path, arrays.get(f"{prefix}rotation"))
        self.cache = Cache(len(self.vectors))
        self._ids, self._id_offsets = arrays["ids"].data, arrays["ids/offsets"].data
        self._spaces: dict[str, Segment] = {}
        self._buffers: Arrays = {}
        self._columns: dict[str, tuple[AnyArray, Ints]] = {}
        self.is_sorted = path is not None
        """Whether rows are in id order, as in index files, so that ties by row are ties by id."""

    @classmethod
    def open(cls, path: Path) -> "Segment":
        return cls(map_arrays(path), path)

    def open_space(self, space: str, path: Path) -> None:
        self.arrays |= {f"{space}/{name}": array for name, array in map_arrays(path).items()}
        self.in_space(space, path)

    def in_space(self, space: str, path: Path | None = None) -> "Segment":
        if space not in self._spaces:
            other = Segment(self.arrays, path, space)
            other.cache = self.cache
            self._spaces[space] = other
        return self._spaces[space]

    def __len__(self) -> int:
        return len(self.vectors)

    def id(self, row: int) -> str:
        return self.ids([row])[0]

    def ids(self, rows: Iterable[int]) -> list[str]:
        texts, offsets = self._ids, self._id_offsets
        return [str(texts[offsets[row] : offsets[row + 1]], "utf-8") for row in rows]

    def record(self, row: int) -> Record:
        start, end = self.arrays["records/offsets"][row : row + 2]
        return dict(orjson.loads(self.arrays["records"][start:end].data))

    @cached_property
    def _by_hash(self) -> tuple[Ints, Ints]:
        if "by_hash/sorted" not in self.arrays:
            self.arrays |= hash_order(self.arrays["hashes"])
        return self.arrays["by_hash/sorted"], self.arrays["by_hash/rows"]

    def find(self, key: str) -> int | None:
        """The last row with this id."""
        ordered, rows = self._by_hash
        position = ordered.searchsorted(fingerprint(key), "right") - 1
        return int(rows[position]) if position >= 0 and self.id(rows[position]) == key else None

    def rows_of(self, id_hashes: Ints) -> Ints:
        """The last row of each id, or -1."""
        ordered, rows = self._by_hash
        if not len(ordered):
            return np.full(len(id_hashes), -1)
        positions = ordered.searchsorted(id_hashes, "right") - 1
        return np.where(ordered[positions] == id_hashes, rows[positions], -1)

    def find_all(self, id_hashes: Ints) -> Ints:
        rows = self.rows_of(id_hashes)
        return np.asarray(rows[rows >= 0])

    def present(self, field: str) -> Mask:
        return self.arrays[f"{field}/column/present"]

    def column(self, field: str) -> tuple[AnyArray, Ints]:
        """Each comparable value of a field, and the row that holds it."""
        if field not in self._columns:
            values, rows = (self.arrays[f"{field}/column/{part}"] for part in ("values", "rows"))
            remainders = self.arrays.get(f"{field}/column/remainders", NONE)
            self._columns[field] = _exact(values, remainders), rows
        return self._columns[field]

    def has_one_value_each(self, field: str) -> bool:
        def check() -> bool:
            return np.array_equal(self.column(field)[1], np.arange(len(self)))

        return self.cache.get(b"one each\0" + field.encode(), check, lambda _: 0)

    def select(self, cache_key: bytes, test: Callable[["Segment"], Mask]) -> Selection:
        """The rows that pass a filter, cached under `cache_key`."""
        return self.cache.get(cache_key, lambda: Selection(test(self)), self._size_of)

    def _size_of(self, selection: Selection) -> int:
        return len(self) + 8 * selection.count

    def extended(self, more: Arrays) -> "Segment":
        """A new segment with `more` appended. It shares over-allocated buffers with this one, so an
        append does not copy earlier rows. The buffers pass to the new segment: extending this one a
        second time copies."""
        buffers, self._buffers, arrays = self._buffers, {}, {}
        own, tail = _with_shifted_offsets([{name: self.arrays[name] for name in more}, more])
        for name, head in own.items():
            size = len(head) + len(tail[name])
            if name not in buffers or len(buffers[name]) < size:
                buffers[name] = np.empty((2 * size, *head.shape[1:]), head.dtype)
                buffers[name][: len(head)] = head
            arrays[name] = buffers[name][:size]
            arrays[name][len(head) :] = tail[name]
        (ordered, rows), added = self._by_hash, hash_order(more["hashes"])
        places = ordered.searchsorted(added["by_hash/sorted"], "right")
        arrays["by_hash/sorted"] = np.insert(ordered, places, added["by_hash/sorted"])
        arrays["by_hash/rows"] = np.insert(rows, places, added["by_hash/rows"] + len(self))
        longer = Segment(arrays)
        longer._buffers = buffers
        return longer


def segment_arrays(
    ids: Sequence[str],
    vectors: Floats,
    fields: dict[str, Field] | None = None,
    records: Sequence[Record] = (),
    documents: Sequence[bytes] = (),
) -> Arrays:
    """The arrays of a `Segment`. Their names are stored in index files and cannot change."""
    arrays: Arrays = {"vectors": vectors, "hashes": hashes(ids)}
    arrays["known"] = np.asarray(vectors.any(axis=1))
    for name, texts in (("ids", [key.encode() for key in ids]), ("records", documents)):
        arrays[name] = np.frombuffer(b"".join(texts), np.uint8)
        arrays[f"{name}/offsets"] = offsets_of(np.fromiter(map(len, texts), np.int64))
    for name, field in (fields or {}).items():
        keys = [field.keys(record[name]) if name in record else () for record in records]
        counts = np.fromiter(map(len, keys), np.int64)
        arrays[f"{name}/column/present"] = np.array([name in record for record in records], bool)
        values: list[Any] = list(chain.from_iterable(keys))
        if field.ordered:
            arrays[f"{name}/column/values"], arrays[f"{name}/column/remainders"] = _rounded(values)
        else:
            arrays[f"{name}/column/values"] = cached_hashes(values)
        arrays[f"{name}/column/rows"] = np.repeat(np.arange(len(ids)), counts)
    return arrays


def concatenate_segments(parts: Iterable[Arrays]) -> Arrays:
    """Joins the arrays of several segments, spilling to disk if they are large."""
    on_disk: dict[str, DiskArray] = {}
    for part in _with_shifted_offsets(parts):
        on_disk = on_disk or {name: DiskArray(array.dtype) for name, array in part.items()}
        for name, array in part.items():
            on_disk[name].append(array)
    return {
        name: array.finish().reshape(-1, *part[name].shape[1:]) for name, array in on_disk.items()
    }


def _with_shifted_offsets(parts: Iterable[Arrays]) -> Iterator[Arrays]:
    """Shifts each part's row numbers and offsets so that the parts can be concatenated."""
    rows, ends = 0, dict[str, int]()
    for part in map(dict, parts):
        for name, array in part.items():
            if name.endswith("/offsets"):
                part[name] = array[1:] + ends[name] if name in ends else array
                ends[name] = ends.get(name, 0) + int(array[-1])
            elif name.endswith("/column/rows") and rows:
                part[name] = array + rows
        rows += len(part["vectors"])
        yield part


def hash_order(id_hashes: Ints) -> Arrays:
    """Sorted id hashes and their rows, to find an id by binary search."""
    rows = np.argsort(id_hashes, kind="stable")
    return {"by_hash/sorted": id_hashes[rows], "by_hash/rows": rows}
