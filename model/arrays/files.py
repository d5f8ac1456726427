"""Atomic writes of folders and files, and memory-mapped reads of safetensors files."""

import hashlib
import mmap
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import orjson
from safetensors import SafetensorError
from safetensors.numpy import save_file

from feat2vec.model.arrays.types import AnyArray, Arrays

_TYPES = {
    "F32": "<f4",
    "F64": "<f8",
    "I64": "<i8",
    "I32": "<i4",
    "I8": "i1",
    "U8": "u1",
    "BOOL": "?",
}


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a hidden folder, which takes the name `path` once all of it is on the disk."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    draft.mkdir(parents=True)
    try:
        yield draft
        for written in (*draft.rglob("*"), draft):
            _sync(written)
        draft.rename(path)
        _sync(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): checksum(file) for file in files}


def save_arrays(path: Path, arrays: Mapping[str, AnyArray]) -> None:
    try:
        save_file({name: np.require(array, None, "C") for name, array in arrays.items()}, path)
    except SafetensorError as error:
        raise OSError(f"{path}: {error}") from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors creates it with mode 0600


def replace_arrays(path: Path, arrays: Arrays) -> None:
    """Replaces the file atomically, so that a crash leaves the old or the new content."""
    draft = path.with_suffix(".draft")
    try:
        save_arrays(draft, arrays)
        _sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def map_arrays(path: Path) -> Arrays:
    """Read-only views of a safetensors file. The library's own loader would copy them."""
    with path.open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(memory[:8], "little")
    return {
        name: np.ndarray(
            spec["shape"], _TYPES[spec["dtype"]], memory, start + spec["data_offsets"][0]
        )
        for name, spec in orjson.loads(memory[8:start]).items()
    }
