"""Queries, and how they are answered from a snapshot."""
