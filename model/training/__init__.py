"""From a dataset to a model. `run.train` is the way in."""
