"""What must never be lost: records in SQL, and model folders in the home and the bucket."""
