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
        return cls(field, folder, digest.hexdigest()[:16], cache)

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

                self._network = Batcher(Pretrained(self.folder, self._is_image), max_batch=32)
            return self._network

    def features(self, values: Sequence[Any], remember: bool) -> list[Any]:
        """Each value's vector or tagged text. `remember` caches new outputs: set it for stored
        records only, as queries would grow the cache without bound."""
        keys = {v: sha256(f"{self.digest}{v}".encode()).digest() for v in values if v is not None}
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
        return Path(hub.snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
        raise BadInput(f"{name!r} is neither a folder nor a model to download") from error


def _files_in(folder: Path, tags: str | None) -> list[Path]:
    found = {path for pattern in (["**/*"] if tags else _FILES) for path in folder.glob(pattern)}
    return sorted(path for path in found if path.is_file() and path.suffix not in (".py", ".pyc"))
