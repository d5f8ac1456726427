"""Frozen pretrained encoders and spaCy taggers, and a cache of their outputs."""

import shutil
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from feat2vec.model.arrays.columns import chunked
from feat2vec.model.arrays.types import Floats
from feat2vec.model.errors import BadInput, import_extra
from feat2vec.model.fields import Field
from feat2vec.model.inference.batching import Batcher
from feat2vec.model.inference.tagging import Tagger, find_pipeline

_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_MODULE_FILES = ["[0-9]*_*/config.json", "[0-9]*_*/model.safetensors"]
"""Those of sentence-transformers' modules, such as `1_Pooling`."""
_OWN_POOLING = "2-"
"""Starts the digest of an encoder that is pooled as its own files say. Models of format 1 have
none, and keep the pooling that they were trained with."""


class FeatureCache:
    """Backbone outputs by hash of backbone and value, in SQLite. The file is safe to delete."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(self._path or ":memory:", 60, check_same_thread=False)
            connection.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, numbers)")
            self._connection = connection
        return self._connection

    def get(self, key: bytes) -> Floats | str | None:
        with self._lock:
            query = self._open().execute("SELECT numbers FROM features WHERE key = ?", [key])
            row = query.fetchone()
        found = row and row[0]
        return np.frombuffer(found, np.float32) if isinstance(found, bytes) else found

    def retain(self, keys: Iterable[bytes]) -> None:
        """Deletes all other entries, and leaves none of their bytes in the file."""
        with self._lock, self._open() as connection:
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute("CREATE TEMP TABLE kept (key PRIMARY KEY) WITHOUT ROWID")
            connection.executemany("INSERT OR IGNORE INTO kept VALUES (?)", zip(keys))
            connection.execute("DELETE FROM features WHERE key NOT IN kept")
            connection.execute("DROP TABLE kept")

    def put(self, keys: Sequence[bytes], features: Iterable[Floats | str]) -> None:
        with self._lock, self._open() as connection:
            rows = zip(keys, (each if isinstance(each, str) else bytes(each) for each in features))
            connection.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)


class Backbone:
    """One frozen network's files. `digest` identifies its weights; it loads on first use."""

    def __init__(self, field: Field, folder: Path, digest: str, cache: FeatureCache) -> None:
        self.folder, self.digest, self._cache = folder, digest, cache
        self._is_image, self._tags = field.is_image, field.tag_attribute
        self._network: Batcher[str] | None = None
        self._lock = threading.Lock()

    @classmethod
    def fetch(cls, field: Field, base: Path, cache: FeatureCache) -> "Backbone | None":
        """Finds or downloads the field's pretrained encoder or tagger. None if it has neither."""
        if (pipeline := field.tagger_pipeline) is not None:
            folder = find_pipeline(pipeline, base)
        elif (name := field.pretrained_model) is not None:
            folder = base / name if (base / name).is_dir() else _download(name)
        else:
            return None
        digest = sha256((field.tag_attribute or "").encode())
        for path in _files_in(folder, field.tag_attribute):
            digest.update(path.read_bytes())
        prefix = "" if field.tag_attribute else _OWN_POOLING
        return cls(field, folder, prefix + digest.hexdigest()[:16], cache)

    def copy_to(self, folder: Path) -> None:
        for path in _files_in(self.folder, self._tags):
            copy = folder / path.relative_to(self.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)

    def load(self) -> Batcher[str]:
        with self._lock:
            if self._network is None and self._tags:
                self._network = Batcher(Tagger(self.folder, self._tags), max_batch=32)
            elif self._network is None:
                from feat2vec.model.inference.pretrained import Pretrained

                is_format_1 = not self.digest.startswith(_OWN_POOLING)
                encoder = Pretrained(self.folder, self._is_image, is_format_1)
                self._network = Batcher(encoder, max_batch=32)
            return self._network

    def cache_key(self, value: Any) -> bytes:
        return sha256(f"{self.digest}{value}".encode()).digest()

    def features(self, values: Sequence[Any], remember: bool) -> list[Any]:
        """Each value's vector or tagged text. `remember` caches new outputs: set it for stored
        records only, as queries would grow the cache without bound."""
        keys = {value: self.cache_key(value) for value in values if value is not None}
        found = {value: self._cache.get(key) for value, key in keys.items()}
        new = sorted((value for value in found if found[value] is None), key=len)
        for batch in chunked(new, 32):  # sorted by length, to minimise padding
            features = self.load()(batch)
            found.update(zip(batch, features))
            if remember:
                self._cache.put([keys[value] for value in batch], features)
        return [found.get(value) for value in values]


def _download(name: str) -> Path:
    hub = import_extra("huggingface_hub", "pretrained")
    try:
        # In these patterns a star also matches a slash, and so the files of `onnx/`.
        patterns = {"allow_patterns": _FILES + _MODULE_FILES, "ignore_patterns": ["[!0-9]*/*"]}
        return Path(hub.snapshot_download(name, **patterns))
    except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
        raise BadInput(f"{name!r} is neither a folder nor a model to download") from error


def _files_in(folder: Path, tags: str | None) -> list[Path]:
    patterns = ["**/*"] if tags else _FILES + _MODULE_FILES
    found = {path for pattern in patterns for path in folder.glob(pattern)}
    return sorted(path for path in found if path.is_file() and path.suffix not in (".py", ".pyc"))
