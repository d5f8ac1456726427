"""A scikit-learn transformer. Needs the `[sklearn]` extra."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from feat2vec.api import Model
from feat2vec.model.arrays.types import Floats
from feat2vec.model.sources.cells import find_columns
from feat2vec.model.sources.frames import column_names
from feat2vec.model.training.job import Job
from feat2vec.model.training.options import Device, RunOptions

_TABLE = "X"


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns a vector for each row of a data frame, from how its fields go together.

    `fields` gives each column's type, as in a config; other columns are ignored. The other
    parameters are those of `[model]`. `fit` never reads `y`. The fitted `Model` is `model_`, and a
    pickle of it holds no rows.

    Usage:

        embedder = Embedder({"title": "text", "brand": "category", "price": "number"}, dim=64)
        pipeline = make_pipeline(embedder, StandardScaler(), LogisticRegression())
        pipeline.fit(frame, frame["returned"])
    """

    def __init__(
        self,
        fields: Mapping[str, Any],
        dim: int = 128,
        *,
        epochs: int | None = None,
        objective: Literal["softmax", "nce"] = "softmax",
        seed: int = 0,
        device: Device = "cpu",
    ) -> None:
        self.fields, self.dim, self.epochs = fields, dim, epochs
        self.objective, self.seed, self.device = objective, seed, device

    def fit(self, X: Any, y: Any = None) -> Self:
        names = column_names(X)
        settings = {key: getattr(self, key) for key in ("dim", "epochs", "objective", "seed")}
        config = {"model": settings, "tables": {_TABLE: {"fields": self.fields}}}
        job = Job(config, {_TABLE: X}, RunOptions(device=self.device))
        self.model_ = Model(job.train(job.sources.dataset()), records=None)
        self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)
        self._columns = job.sources.schema.tables[_TABLE].source_columns
        self._n_features_out = self.dim
        return self

    def transform(self, X: Any) -> Floats:
        """A unit vector for each row; zeros if nothing in it is known."""
        check_is_fitted(self)
        # A model embeds partial records, but in a pipeline a missing column is a mistake.
        find_columns(self._columns, column_names(X), "X")
        return self.model_.embed(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = []
        return tags
