"""Vectors and records in searchable form. All of it can be rebuilt from the store."""
