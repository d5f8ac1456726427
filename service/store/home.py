"""The folder of models and indexes that one host's processes share."""

import os
import shutil
import tempfile
from pathlib import Path

from feat2vec.model.errors import BadInput
from feat2vec.model.inference.backbones import FeatureCache
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.inference.storage import load, verify
from feat2vec.service.store.bucket import Bucket
from feat2vec.service.store.catalogue import Catalogue
from feat2vec.service.store.database import COMMAND_TIMEOUTS, Database, Timeouts
from feat2vec.service.store.locks import locked


class Home:
    def __init__(
        self,
        path: Path,
        database_url: str = "",
        bucket_url: str = "",
        database_schema: str = "",
        timeouts: Timeouts = COMMAND_TIMEOUTS,
    ) -> None:
        self.path = path.resolve()
        self.models, self.indexes = self.path / "models", self.path / "indexes"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.checkpoint_revision = self.path / "checkpoint.revision"
        self.loading = self.path / "loading"
        """An empty folder, on which a worker holds a shared lock until it has a model."""
        try:
            for folder in (self.models, self.indexes, self.loading):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"{path} cannot be the home: {error.strerror}") from error
        url = database_url or self.path / "catalogue.sqlite"
        self.database = Database(url, database_schema, timeouts)
        self.catalogue = Catalogue(self.database)
        self.features_path = self.path / "features.sqlite"
        self.features = FeatureCache(self.features_path)
        self.bucket = Bucket(bucket_url) if bucket_url else None

    def use_for_temporary_files(self) -> None:
        """Makes the home the whole process's temporary folder, unless TMPDIR is set. Large data
        spills to temporary files, and /tmp may be in RAM. Call it only at a process entry point."""
        tempfile.tempdir = os.environ.get("TMPDIR") or str(self.path)

    def migrate(self) -> "Home":
        with locked(self.path):  # SQLite's switch to WAL fails instead of waiting for a lock
            self.database.migrate([folder.name for folder in self.models.iterdir()])
        return self

    def has_model(self, version: str) -> bool:
        if (self.models / version).is_dir():
            return True
        return self.bucket is not None and version in self.bucket.names("models")

    def load(self, version: str) -> TrainedModel:
        try:
            return load(self.models / version, self.features)
        except BadInput:
            if not self.bucket:
                raise
        self.fetch(version)
        return load(self.models / version, self.features)

    def fetch(self, version: str) -> None:
        """Downloads a model from the bucket, unless the local copy passes its checksums."""
        if self.bucket:
            with locked(self.indexes):
                try:
                    verify(self.models / version)
                except BadInput:
                    self.bucket.get(f"models/{version}", self.models / version)

    def upload(self, folder: Path) -> None:
        """Copies a folder of the home to the bucket, if there is one."""
        if self.bucket:
            self.bucket.put(folder.relative_to(self.path).as_posix(), folder)

    def remove(self, *folders: Path) -> None:
        """Deletes folders both locally and in the bucket."""
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            if self.bucket:
                self.bucket.remove(folder.relative_to(self.path).as_posix())
