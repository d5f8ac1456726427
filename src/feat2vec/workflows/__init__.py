"""What the commands do to a home: train, add, promote, roll back, prune and evaluate."""

from feat2vec.workflows.adding import add
from feat2vec.workflows.errors import Refused
from feat2vec.workflows.evaluation import evaluate
from feat2vec.workflows.promotion import promote, roll_back, served_version
from feat2vec.workflows.pruning import prune
from feat2vec.workflows.training import Options, Trained, dry_run, train

__all__ = [
    "Options",
    "Refused",
    "Trained",
    "add",
    "dry_run",
    "evaluate",
    "promote",
    "prune",
    "roll_back",
    "served_version",
    "train",
]
