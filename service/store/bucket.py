"""Object storage, through which hosts share model folders and indexes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from feat2vec.model.arrays.files import checksums, new_folder
from feat2vec.model.errors import BadInput, Feat2VecError, Unavailable

CHECKSUMS = "checksums.json"
"""Uploaded last, so it marks a complete upload. In a home, it marks a folder as downloaded."""


class Bucket:
    """Folders by their path in a home, such as `models/VERSION`."""

    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def _filesystem(self) -> tuple[Any, str]:
        import fsspec

        if "://" not in self._url:
            raise BadInput("the bucket's URL must look like s3://name/folder")
        try:
            files, root = fsspec.url_to_fs(self._url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise BadInput(f"the bucket's URL cannot be used: {error}") from None
        return files, root.rstrip("/")

    @contextmanager
    def _at(self, name: str) -> Iterator[tuple[Any, str]]:
        try:
            files, root = self._filesystem
            yield files, f"{root}/{name}"
        except Feat2VecError:
            raise
        except Exception as error:  # each fsspec backend raises its own exception types
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise Unavailable(f"the bucket failed at {name}: {cause}") from None

    def check(self) -> None:
        """Tests write access, so that a bad bucket fails before training instead of after."""
        with self._at("writable") as (files, path):
            _make_parent_folder(files, path)
            files.pipe_file(path, b"")

    def names(self, parent: str) -> list[str]:
        with self._at(parent) as (files, path):
            return [found.split("/")[-2] for found in files.glob(f"{path}/*/{CHECKSUMS}")]

    def subfolders(self, parent: str) -> set[tuple[str, str]]:
        """The folders two levels below `parent`, also those whose upload was cut off."""
        with self._at(parent) as (files, path):
            below = (found.removeprefix(f"{path}/").split("/") for found in files.find(path))
            return {(parts[0], parts[1]) for parts in below if len(parts) > 2}

    def put(self, name: str, folder: Path) -> None:
        with self._at(name) as (files, path):
            if files.exists(f"{path}/{CHECKSUMS}"):
                return
            listed = checksums(folder)
            listed.pop(CHECKSUMS, None)
            for file in listed:
                _make_parent_folder(files, f"{path}/{file}")
                files.put_file(str(folder / file), f"{path}/{file}")
            files.pipe_file(f"{path}/{CHECKSUMS}", orjson.dumps(listed))

    def get(self, name: str, folder: Path) -> None:
        """Downloads a folder. The local one is replaced only if the checksums match."""
        with self._at(name) as (files, path), new_folder(folder) as draft:
            if not files.exists(f"{path}/{CHECKSUMS}"):
                raise Unavailable(f"the bucket has no {name}")
            listed = orjson.loads(files.cat_file(f"{path}/{CHECKSUMS}"))
            for file in listed:
                if (draft / file).resolve().is_relative_to(draft.resolve()):
                    (draft / file).parent.mkdir(parents=True, exist_ok=True)
                    files.get_file(f"{path}/{file}", str(draft / file))
            if checksums(draft) != listed:
                raise Unavailable(f"{name} is damaged in the bucket")
            (draft / CHECKSUMS).write_bytes(orjson.dumps(listed))
            shutil.rmtree(folder, ignore_errors=True)

    def remove(self, name: str) -> None:
        with self._at(name) as (files, path), suppress(FileNotFoundError):
            files.rm(path, recursive=True)


def _make_parent_folder(files: Any, path: str) -> None:
    """Only on file systems: on object storage, `makedirs` would create a mistyped bucket."""
    if not files.async_impl:
        files.makedirs(path.rpartition("/")[0], exist_ok=True)
