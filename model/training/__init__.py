"""From a dataset to a model. `job.Job` is the way in."""
