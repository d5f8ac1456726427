"""Durable state: records in SQL, and model folders in the home and the bucket."""
