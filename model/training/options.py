"""Options of one training run that are not part of the config."""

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
    """The model to warm-start from. The trial ignores it, as it has seen the held-out data."""
    device: Device = "cpu"
    is_distributed: bool = False
    checkpoint: Path | None = None
    checkpoint_seconds: float = 60
    resume: bool = False
