"""The catalogue, its indexes, and HTTP. Knows nothing of training."""
