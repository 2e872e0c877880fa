"""Build and verify flight plans."""
