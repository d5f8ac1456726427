"""Frozen pretrained encoders, and the cache that keeps them from seeing a value twice."""

import shutil
import sqlite3
import threading
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from feat2vec.model.bags import Floats
from feat2vec.model.batching import Batcher
from feat2vec.model.errors import BadInput, import_extra
from feat2vec.model.fields import Field
from feat2vec.model.fields.image import Image
from feat2vec.model.fields.text import Text

_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


class FeatureCache:
    """Outputs by encoder and value, in a file that is safe to delete, or else in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(self._path or ":memory:", 60, check_same_thread=False)
            connection.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, numbers)")
            self._connection = connection
        return self._connection

    def get(self, key: bytes) -> Floats | None:
        with self._lock:
            query = self._open().execute("SELECT numbers FROM features WHERE key = ?", [key])
            row = query.fetchone()
        return None if row is None else np.frombuffer(row[0], np.float32)

    def put(self, keys: Sequence[bytes], features: Floats) -> None:
        with self._lock, self._open() as connection:
            rows = zip(keys, map(bytes, features))
            connection.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)


class Backbone:
    """One encoder's files. `digest` identifies its weights; the network loads on first use."""

    def __init__(self, folder: Path, digest: str, sees_images: bool, cache: FeatureCache) -> None:
        self.folder, self.digest = folder, digest
        self._sees_images, self._cache = sees_images, cache
        self._network: Batcher[str] | None = None
        self._lock = threading.Lock()

    @classmethod
    def fetch(cls, field: Field, base: Path, cache: FeatureCache) -> "Backbone":
        assert isinstance(field, Text | Image)
        folder = base / field.model
        if not folder.is_dir():
            hub = import_extra("huggingface_hub", "pretrained")
            try:
                options = {"allow_patterns": _FILES, "ignore_patterns": ["*/*"]}
                folder = Path(hub.snapshot_download(field.model, **options))
            except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
                raise BadInput(
                    f"{field.model!r} is neither a folder nor a model to download"
                ) from error
        digest = sha256()
        for path in _files_in(folder):
            digest.update(path.read_bytes())
        return cls(folder, digest.hexdigest()[:16], isinstance(field, Image), cache)

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for path in _files_in(self.folder):
            shutil.copyfile(path, folder / path.name)

    def load(self) -> Batcher[str]:
        from feat2vec.model.extractors.pretrained import Pretrained

        with self._lock:
            if self._network is None:
                self._network = Batcher(Pretrained(self.folder, self._sees_images), most=32)
            return self._network

    def features(self, values: Sequence[Any], remember: bool) -> list[Floats | None]:
        """`remember` is for stored records: queries would fill the cache without end."""
        keys = {v: sha256(f"{self.digest}{v}".encode()).digest() for v in values if v is not None}
        found = {value: self._cache.get(key) for value, key in keys.items()}
        new = sorted((value for value in found if found[value] is None), key=len)
        for start in range(0, len(new), 32):  # by length, so that batches need little padding
            batch = new[start : start + 32]
            features = self.load()(batch)
            found.update(zip(batch, features))
            if remember:
                self._cache.put([keys[value] for value in batch], features)
        return [found.get(value) for value in values]


def _files_in(folder: Path) -> list[Path]:
    return sorted({path for pattern in _FILES for path in folder.glob(pattern)})
