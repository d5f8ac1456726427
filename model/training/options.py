"""How a model is trained, as against what from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from feat2vec.model.inference.backbones import FeatureCache
from feat2vec.model.inference.model import TrainedModel
from feat2vec.model.progress import Progress, silently

Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class RunOptions:
    progress: Progress = silently
    cache: FeatureCache = field(default_factory=FeatureCache)
    earlier: TrainedModel | None = None
    """To continue from. The trial never does, as that model has seen what is held out."""
    device: Device = "cpu"
    is_distributed: bool = False
    checkpoint: Path | None = None
    checkpoint_seconds: float = 60
    resume: bool = False
