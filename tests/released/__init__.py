"""What users stored with each release, and the test that it still opens."""
