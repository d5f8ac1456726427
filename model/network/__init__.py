"""The torch form of a model, and data encoded for it. Training and evaluation both use these."""
