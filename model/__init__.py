"""From source files to a model folder. Knows nothing of HTTP, the catalogue or FAISS."""
