"""Training state as JSON metadata and arrays, to save to disk or send to worker ranks."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from safetensors import SafetensorError
from safetensors.numpy import load_file

from feat2vec.model.arrays.files import replace_arrays
from feat2vec.model.arrays.types import Arrays
from feat2vec.model.errors import BadInput


class Checkpoint(NamedTuple):
    metadata: dict[str, Any]
    arrays: Arrays

    def __or__(self, other: "Checkpoint") -> "Checkpoint":
        return Checkpoint(self.metadata | other.metadata, self.arrays | other.arrays)

    def write(self, path: Path) -> None:
        metadata = np.frombuffer(orjson.dumps(self.metadata), np.uint8)
        replace_arrays(path, self.arrays | {"facts": metadata})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            arrays = load_file(path)
            return cls(orjson.loads(arrays.pop("facts").data), arrays)
        except (SafetensorError, KeyError, ValueError) as error:
            raise BadInput(f"{path} is damaged: train without --resume") from error
