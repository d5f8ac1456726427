"""The loss of a head's outputs under each label task, in NumPy."""

import numpy as np

from feat2vec.model.arrays.types import AnyArray


def losses(task: str, outputs: AnyArray, targets: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Each row's log loss, or half its squared error, and the gradient by its outputs. A
    multilabel's loss is the sum over its classes."""
    if task == "regression":
        errors = outputs - targets
        return np.square(errors).sum(axis=1) / 2, errors
    if task == "multiclass":
        shifted = outputs - outputs.max(axis=1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return -(targets * logs).sum(axis=1), np.exp(logs) - targets
    softplus = np.logaddexp(0, outputs)
    return (softplus - targets * outputs).sum(axis=1), np.exp(outputs - softplus) - targets
