"""The initial parameters of `inference/head.py`."""

from typing import Any

import torch
from torch import nn

from feat2vec.model.fields.base import WEIGHTED_SUMS
from feat2vec.model.schema import Table

MAX_LINEAR_SHARE = 0.25
"""The linear model takes a column of the embedding rows for each class, up to this share."""
SHAPE_SCALES = (2.0, 0.7, 0.35, 0.2)
"""How freely a regression's distribution shifts, narrows, skews and flattens."""


def new_head(table: Table, dim: int, label: dict[str, Any]) -> nn.ParameterDict:
    inputs, outputs = len(table.embedded) + len(table.refs), len(label.get("classes", [None]))
    width = dim - linear_columns(table, dim, label)
    trained = {"gains": torch.ones(inputs), "bias": torch.tensor(label["prior"])}
    fixed = {"scales": torch.tensor([1.0, 0.0]), "offset": torch.zeros(outputs)}
    if "knots" in label:
        fixed["shapes"] = _shapes(len(label["knots"]))
    if "classes" in label or "knots" in label:
        rows = len(SHAPE_SCALES) if "knots" in label else outputs
        trained["classes"] = torch.randn(rows, width) / width**0.5
        trained["linear"] = torch.ones(inputs, width)
    else:
        trained["linear"] = torch.randn(inputs, width) / width**0.5
    return nn.ParameterDict(
        {key: nn.Parameter(start, key in trained) for key, start in (trained | fixed).items()}
    )


def linear_columns(table: Table, dim: int, label: dict[str, Any]) -> int:
    """How many columns of the embedding rows are left to the linear model. Only a weighted sum can
    carry coefficients, and a corpus's word vectors fill their rows."""
    outputs = len(label.get("classes", [None]))
    has_room = not table.refs and all(
        field.extractor in WEIGHTED_SUMS and field.word_vectors_path is None
        for field in table.embedded.values()
    )
    return outputs if has_room and outputs <= MAX_LINEAR_SHARE * dim else 0


def _shapes(knots: int) -> torch.Tensor:
    """Chebyshev polynomials over the knots' ranks, so that neighbours get similar logits."""
    degrees = torch.arange(1, len(SHAPE_SCALES) + 1)[:, None]
    angles = torch.linspace(-1, 1, knots).acos()
    return torch.tensor(SHAPE_SCALES)[:, None] * torch.cos(degrees * angles)
