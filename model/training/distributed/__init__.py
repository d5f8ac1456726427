"""Training on several processes under torchrun."""
