"""A trained model and its folder: all that a server needs to embed and predict."""
